# Debian, because ONNX Runtime's binaries need glibc.
FROM node:24-bookworm-slim AS base
WORKDIR /app

FROM base AS build
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . ./
RUN npm run build && npm prune --omit=dev --ignore-scripts --no-audit --no-fund
# onnxruntime-node carries binaries for every operating system.
RUN rm -rf node_modules/onnxruntime-node/bin/*/darwin node_modules/onnxruntime-node/bin/*/win32

# Everything that does not depend on the device.
FROM base AS runtime
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY --from=build /app/proto proto
COPY --from=build /app/package.json /app/LICENSE ./
# A new volume takes its owner from the folder that it is mounted over.
RUN install -d -o 1000 -g 1000 /var/cache/ringlet /var/lib/ringlet /var/lib/ringlet-state \
  && ln -s /app/dist/cli/main.js /usr/local/bin/ringlet
ENV RINGLET_CACHE_DIR=/var/cache/ringlet RINGLET_HOST=0.0.0.0 ORT_DISABLE_TELEMETRY=1
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["ringlet"]
CMD ["serve"]

FROM runtime AS cuda-provider
USER 0
RUN ringlet install-cuda

# Experimental. NVIDIA's image has CUDA and cuDNN; the container toolkit adds the driver.
FROM nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04 AS cuda
COPY --from=cuda-provider /usr/local/bin/node /usr/local/bin/node
COPY --from=cuda-provider /app /app
# Stops the build if the provider links another CUDA version than the image has. Only the driver may be missing.
RUN libraries=$(ldd /app/node_modules/onnxruntime-node/bin/*/linux/x64/libonnxruntime_providers_cuda.so) \
  && ! echo "$libraries" | grep -v libcuda.so.1 | grep "not found"
RUN install -d -o 1000 -g 1000 /var/cache/ringlet /var/lib/ringlet /var/lib/ringlet-state \
  && ln -s /app/dist/cli/main.js /usr/local/bin/ringlet
ENV RINGLET_CACHE_DIR=/var/cache/ringlet RINGLET_HOST=0.0.0.0 ORT_DISABLE_TELEMETRY=1
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["ringlet"]
CMD ["serve"]

# Last, so that it is the default.
FROM runtime AS cpu
