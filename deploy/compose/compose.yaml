# Redis, Postgres, a frontend, two workers and a trace viewer. See docs/operations.md.
name: runnel

x-runnel: &runnel
  image: runnel
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp, "/home/runnel:exec,uid=65532,gid=65532"]
  # The folder is mounted, because `runnel keys` replaces the file, and a mounted file would stay the old one.
  volumes: ["./config:/etc/runnel:ro"]
  # This must be longer than worker.drain_timeout, which is 25s by default.
  stop_grace_period: 45s
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, wget, -qO-, "http://127.0.0.1:7777/readyz"]
    interval: 5s
  build: {context: ../.., dockerfile: deploy/Dockerfile}

x-environment: &environment
  RUNNEL_REDIS: redis://:${REDIS_PASSWORD:?set it to the output of openssl rand -hex 16}@redis:6379
  RUNNEL_HISTORY: postgres://runnel:${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 16}@postgres:5432/runnel
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces

services:
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    # The image's own entrypoint would switch to this user, but start-redis.sh replaces it.
    user: redis
    entrypoint: [sh, /etc/runnel-redis/start-redis.sh]
    command:
      [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory, 1gb,
       --maxmemory-policy, noeviction, --aof-load-truncated, "no", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["store:/data", "../kubernetes/start-redis.sh:/etc/runnel-redis/start-redis.sh:ro"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 2m

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    user: postgres
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp, "/var/run/postgresql:uid=70,gid=70"]
    shm_size: 256mb
    mem_limit: 1gb
    stop_grace_period: 60s
    command: [postgres, -c, shared_buffers=256MB]
    environment:
      POSTGRES_USER: runnel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      # This uses TCP, because the server that sets up a new volume listens only on the socket.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, runnel]
      interval: 2s
      start_period: 2m

  api:
    <<: *runnel
    command: [serve, --role, api, --listen, "0.0.0.0:7070", --http, "0.0.0.0:7777", --log-format, json]
    environment: *environment
    # The ports are published on loopback only, because there is no TLS here.
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7777:7777"]

  worker:
    <<: *runnel
    image: runnel:node
    build: {context: ../.., dockerfile: deploy/Dockerfile, args: {BASE: "node:24-alpine"}}
    command: [serve, --role, worker, --http, "0.0.0.0:7777", --log-format, json]
    deploy: {replicas: 2}
    # Large tool results wait in /tmp, so a worker has that on a disk and not in memory.
    tmpfs: ["/home/runnel:exec,uid=65532,gid=65532"]
    volumes: ["./config:/etc/runnel:ro", /tmp]
    environment:
      <<: *environment
      # Only workers call models, so only they get a provider's key.
      OPENAI_API_KEY: ${OPENAI_API_KEY:?set it to your key}

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

volumes:
  store:
  history:
