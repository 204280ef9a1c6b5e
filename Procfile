release: PLANYARD_DATABASE_URL="${PLANYARD_DATABASE_URL:-${DATABASE_URL:?}}" planyard migrate
web: exec planyard serve --bind "0.0.0.0:${PORT:-8470}"
worker: exec planyard worker
