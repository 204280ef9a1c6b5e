# From the repository's root: docker build -f deploy/Dockerfile -t planyard .
FROM python:3.13-slim-trixie

# pg_dump must be no older than the PostgreSQL sources. Add what your setups and gates need.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends git git-lfs openssh-client postgresql-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home planyard \
    && install -d -o planyard -g planyard -m 700 /var/lib/planyard /var/lib/planyard-store

COPY . /usr/src/planyard
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/usr/src/planyard[all]"

USER 1000
ENV PLANYARD_HOME=/var/lib/planyard
WORKDIR /var/lib/planyard
EXPOSE 8470
# tini reaps what gates leave behind, and passes SIGTERM to the main process alone.
ENTRYPOINT ["tini", "--", "planyard"]
CMD ["serve", "--bind", "0.0.0.0:8470"]
