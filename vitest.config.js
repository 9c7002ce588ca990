import { randomUUID } from "node:crypto";
import { defineConfig } from "vitest/config";

// ONNX Runtime reads this once, before it loads; the test processes inherit it.
process.env.ORT_DISABLE_TELEMETRY = "1";
process.env.VITEST_RUN_ID = randomUUID();
// LangChain would otherwise send traces wherever the user has set it up to.
for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"])
  delete process.env[name];

export default defineConfig({
  test: {
    include: ["tests/**/*.test.ts"],
    setupFiles: ["tests/support/setup.ts"],
    // Most files start several processes, but also spend long waiting for them.
    maxWorkers: 2,
    testTimeout: 180_000,
    hookTimeout: 300_000,
    expect: { poll: { timeout: 90_000, interval: 50 } },
  },
});
