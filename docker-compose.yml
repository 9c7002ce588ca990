# A gateway and three nodes. A variable with no value here is passed on from your shell or from .env, if it is set.
name: ringlet

x-image: &image
  build:
    context: .
    target: cpu
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *image
  # A node whose step hangs kills itself to be restarted, which process 1 cannot do.
  init: true
  restart: unless-stopped
  # Longer than --drain-timeout, which is 30 s.
  stop_grace_period: 40s
  volumes:
    - cache:/var/cache/ringlet
    - secret:/var/lib/ringlet:ro

x-environment: &environment
  RINGLET_SECRET_FILE: /var/lib/ringlet/secret
  HF_TOKEN:
  HF_ENDPOINT:

x-timing: &timing
  interval: 15s
  timeout: 10s
  retries: 3

services:
  secret:
    <<: *image
    command: [secret, /var/lib/ringlet/secret]
    network_mode: none
    volumes:
      - secret:/var/lib/ringlet

  gateway:
    <<: *member
    command: [gateway, --state-dir, /var/lib/ringlet-state]
    volumes:
      - cache:/var/cache/ringlet
      - secret:/var/lib/ringlet:ro
      - state:/var/lib/ringlet-state
    environment:
      <<: *environment
      RINGLET_MODEL:
      RINGLET_API_KEY:
      RINGLET_QUANT:
      RINGLET_KV_TYPE:
      RINGLET_CONTEXT:
      RINGLET_MIN_NODES:
    ports:
      - "${RINGLET_API_HOST:-127.0.0.1}:${RINGLET_API_PORT:-8080}:8080"
    depends_on:
      secret:
        condition: service_completed_successfully
      # Nodes keep trying to join, so they can start first. They then stop last, once the gateway has drained.
      node:
        condition: service_started
    healthcheck:
      <<: *timing
      test: [CMD, ringlet, health, "127.0.0.1:7070"]
      # Healthy means that the ring can serve, and the first start downloads the model.
      start_period: 1h

  node:
    <<: *member
    command: [node]
    environment:
      <<: *environment
      RINGLET_JOIN: gateway:7070
      RINGLET_PORT: "7071"
      RINGLET_THREADS:
      RINGLET_MEMORY:
    deploy:
      replicas: 3
    depends_on:
      secret:
        condition: service_completed_successfully
    healthcheck:
      <<: *timing
      test: [CMD, ringlet, health, "127.0.0.1:7071"]
      start_period: 1m

  # docker compose --profile ui up, then http://127.0.0.1:3000
  ui:
    profiles: [ui]
    image: ghcr.io/open-webui/open-webui:main
    restart: unless-stopped
    environment:
      OPENAI_API_BASE_URL: http://gateway:8080/v1
      OPENAI_API_KEY: ${RINGLET_API_KEY:-none}
      # Unused until its admin chooses the OpenAI engine for embeddings, which would otherwise go to api.openai.com.
      RAG_OPENAI_API_BASE_URL: http://gateway:8080/v1
      RAG_OPENAI_API_KEY: ${RINGLET_API_KEY:-none}
      # By default it sends a request for every chunk at once, which overflows the queue.
      RAG_EMBEDDING_BATCH_SIZE: "32"
      RAG_EMBEDDING_CONCURRENT_REQUESTS: "4"
      ENABLE_OLLAMA_API: "false"
      # No update checks, model downloads or telemetry.
      OFFLINE_MODE: "true"
      ANONYMIZED_TELEMETRY: "false"
    ports:
      - "127.0.0.1:${RINGLET_UI_PORT:-3000}:8080"
    volumes:
      - ui:/app/backend/data
    depends_on:
      - gateway

volumes:
  ui:
  cache:
  secret:
  state:
