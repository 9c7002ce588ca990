import { defineConfig } from "vitest/config";

// ONNX Runtime reads this once, before it loads; the test processes inherit it.
process.env.ORT_DISABLE_TELEMETRY = "1";

export default defineConfig({
  test: {
    include: ["tests/**/*.test.ts"],
    setupFiles: ["tests/support/setup.ts"],
    // Most files start several processes, each of which uses every core.
    fileParallelism: false,
    testTimeout: 180_000,
    hookTimeout: 300_000,
    expect: { poll: { timeout: 90_000, interval: 50 } },
  },
});
