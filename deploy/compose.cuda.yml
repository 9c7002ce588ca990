# Runs the node on an NVIDIA GPU, through the NVIDIA Container Toolkit. Experimental: it has not been run.
# The image has CUDA 13, so the host needs NVIDIA's driver 580 or later.
#   docker compose -f docker-compose.yml -f deploy/compose.cuda.yml up
services:
  node:
    build:
      target: cuda
    environment:
      RINGLET_DEVICE: ${RINGLET_DEVICE:-cuda}
    deploy:
      # More nodes on one GPU only share its memory and its time.
      replicas: 1
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
