# Opens the ring to other machines:
#   docker compose -f docker-compose.yml -f deploy/compose.lan.yml up
# Nodes dial each other, and another machine cannot dial an address on Compose's private network. So the containers
# use the host's network, which takes Docker Engine on Linux.
services:
  gateway:
    network_mode: host
    ports: !reset []
    environment:
      RINGLET_HOST: ${RINGLET_API_HOST:-127.0.0.1}
      RINGLET_PORT: ${RINGLET_API_PORT:-8080}

  node:
    network_mode: host
    environment:
      # Other machines dial a node that joined over loopback at the address by which they know the gateway.
      RINGLET_JOIN: 127.0.0.1:7070
      # The nodes share the host's ports, so each takes a free one, which a health check cannot know.
      RINGLET_PORT: ${RINGLET_NODE_PORT:-0}
    healthcheck:
      disable: true
