import envPaths from "env-paths";

export const DEFAULTS = {
  model: "HuggingFaceTB/SmolLM2-135M-Instruct",
  quant: "auto",
  port: 8080,
  url: "http://127.0.0.1:8080",
  ringPort: 7070,
  cacheDir: envPaths("ringlet", { suffix: "" }).cache,
  maxQueued: 256,
  recoveryTimeoutMs: 30_000,
  minNodesTimeoutMs: 60_000,
  hangTimeoutMs: 30_000,
  directIdleMs: 300_000,
} as const;
