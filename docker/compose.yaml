# The service, and a trainer that runs at once and then at 02:00 UTC. EXPORTS is the folder with the order export.
# The volume `data` holds the store and the event log. Set ITEM2VEC_WITH_EVENTS=true to train on that log too.
name: item2vec

x-container: &container
  build: { context: .., dockerfile: docker/Dockerfile }
  read_only: true
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

services:
  service:
    <<: *container
    environment:
      - ITEM2VEC_API_KEY
      - ITEM2VEC_MONITOR_KEY
      - ITEM2VEC_ADMIN_KEY
      - ITEM2VEC_SHOPIFY_SECRET
      - ITEM2VEC_CORS_ORIGIN
      - ITEM2VEC_TRACK
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]
    stop_grace_period: 30s

  trainer:
    <<: *container
    environment:
      - ITEM2VEC_WITH_EVENTS
    entrypoint: [sh, -c]
    command: ["while :; do item2vec train /exports; sleep $$((86400 - ($$(date +%s) - 2 * 3600) % 86400)); done"]
    healthcheck: { disable: true }
    volumes: ["data:/data", "${EXPORTS:?set EXPORTS to the folder with the order export}:/exports:ro"]

volumes:
  data:
