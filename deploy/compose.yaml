# A fleet on one machine. Both passwords go into URLs, so make them with `openssl rand -hex 16`.
#   POSTGRES_PASSWORD=... REDIS_PASSWORD=... docker compose -f deploy/compose.yaml up -d
name: planyard

x-planyard: &planyard
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    PLANYARD_DATABASE_URL: postgresql://planyard:${POSTGRES_PASSWORD:?}@postgres/planyard
    PLANYARD_REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis/0
    PLANYARD_CONFIG: /etc/planyard/planyard.toml
    # The hosts of one machine can share a volume. Hosts on several need a bucket: see docs/store.md.
    PLANYARD_STORE__URL: file:///var/lib/planyard-store
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_started

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: planyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - state:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, as the server that first sets up the database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, planyard]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: valkey/valkey:8
    command: [valkey-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    restart: unless-stopped

  migrate:
    <<: *planyard
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  server:
    <<: *planyard
    ports:
      - 127.0.0.1:8470:8470
    volumes:
      # The folder, since a mounted file would not follow an editor's rename.
      - ./config:/etc/planyard:ro
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8470/readyz')"]
      interval: 30s

  # For another host, copy this with a name and a home volume of its own; do not scale it.
  worker:
    <<: *planyard
    command: [worker, --host, worker-1]
    volumes:
      - ./config:/etc/planyard:ro
      - worker-1:/var/lib/planyard
      - store:/var/lib/planyard-store
    # A gate may take an hour.
    stop_grace_period: 65m

volumes:
  state:
  store:
  worker-1:
