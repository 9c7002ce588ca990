import { InferenceSession } from "onnxruntime-node";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { createSession } from "../../node/backends/session.js";
import { selfTest } from "../../node/devices/self-test.js";
import { Graph } from "../../node/model/graph.js";
import { ROUNDINGS } from "../../shared/model/layout.js";
import {
  FAMILIES,
  FULL,
  logitsOf,
  maxDifference,
  NEWER_FAMILIES,
  referenceOf,
  tiny,
  VARIANTS,
} from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { exactExpertsTest, paritySuite, tailPoolTest } from "../support/parity-suite.js";
import { loadShards } from "../support/shards.js";

const GPU = await needsGpu();
afterEach(() => vi.restoreAllMocks());

const TOLERANCES = { none: 0.03, int8: 0.15, int4: 1.6 };
const { prompt } = referenceOf("qwen3");

/** A software driver takes seconds over each new shader, so the short run has one split and, for these, few quantisations. */
const FEW_QUANTS = {
  mistral: ["none"],
  phi3: ["none"],
  gemma3_text: ["none"],
  gemma3: ["none", "int8"],
  qwen3_moe: ["none"],
  qwen3_moe_fused: ["none"],
  yarn: ["none"],
};
const WIDER = { phi3: { int8: 0.2, int4: 2.2 }, qwen3_moe: { int8: 0.4, int4: 2.5 } };

for (const family of [...FAMILIES, ...VARIANTS]) {
  for (const quant of FULL ? ROUNDINGS : (FEW_QUANTS[family] ?? ROUNDINGS))
    paritySuite(family, { quant, device: GPU }, WIDER[family]?.[quant] ?? TOLERANCES[quant], FULL ? undefined : [[1]]);
}

// Gemma 4's experts run only on the CPU.
for (const family of NEWER_FAMILIES.filter((name) => name !== "gemma4_moe")) {
  const tolerances = { none: 0.05, int8: 0.5, int4: 3.2 };
  for (const quant of FULL ? ROUNDINGS : ["none"])
    paritySuite(family, { quant, device: GPU }, tolerances[quant], FULL ? undefined : [[1]]);
}

tailPoolTest("gemma3_text", { device: GPU }, TOLERANCES.none);

for (const quant of ["int8", "int4"]) exactExpertsTest({ quant, device: GPU }, 0.05);

it("runs with the pages of 256 tokens that a ring with a CUDA node uses", async () => {
  const shards = await loadShards(tiny("qwen3"), { device: GPU, pageTokens: 256 });
  await shards.logits(prompt.slice(0, 44), 0, [2]);
  expect(maxDifference(await shards.logits(prompt.slice(44), 44, [2]), logitsOf("qwen3")[44])).toBeLessThan(
    TOLERANCES.none,
  );
  await shards.close();
});

exactExpertsTest({ quant: "int4", device: { ...GPU, maxBufferBytes: 3 * 64 * 64 } }, 0.05, "in three groups ");

it.each(["qwen3_moe", "qwen3_moe_fused"])(
  "gives transformers' logits for %s with its experts split",
  async (family) => {
    const shards = await loadShards(tiny(family), { device: { ...GPU, maxBufferBytes: 3 * 4 * 64 * 64 } });
    onTestFinished(() => shards.close());
    const { prompt } = referenceOf(family);
    for (const [position, end] of [
      [0, 44],
      [44, 45],
    ]) {
      const logits = await shards.logits(prompt.slice(position, end), position, [1, 2, 3]);
      expect(maxDifference(logits, logitsOf(family)[end - 1])).toBeLessThan(TOLERANCES.none);
    }
  },
);

paritySuite("qwen3", { quant: "none", device: { ...GPU, float32Residual: true } }, TOLERANCES.none, [[1]]);

it("refuses to load a graph with an operator that would fall back to the CPU", async () => {
  const g = new Graph();
  g.output("y", "float32", g.op("Det", [g.input("x", "float32", [2, 2])]));
  await expect(createSession(g, { device: GPU, threads: 1 })).rejects.toThrow(/fallback to CPU/);
});

it("passes the self-test with the float16 residual, and knows its buffer limit", async () => {
  const { device, error } = await selfTest({ kind: GPU.kind, index: GPU.index });
  expect([error < 0.025, device.float32Residual, device.lacksExperts]).toEqual([true, undefined, undefined]);
  if (GPU.kind === "webgpu") expect(GPU.maxBufferBytes).toBeGreaterThanOrEqual(2 ** 27);
});

/** Makes every GPU graph wrong in one operator, as a bad driver would. */
function spoil(type, change) {
  const { ops } = Graph.prototype;
  vi.spyOn(Graph.prototype, "ops").mockImplementation(function (opType, inputs, wanted, attributes) {
    return ops.call(
      this,
      opType,
      inputs,
      wanted,
      opType === type ? { ...attributes, ...change(attributes) } : attributes,
    );
  });
}

it("fails the self-test when its windows are a token too wide", async () => {
  spoil("ms.PagedAttention", ({ local_window_size }) => local_window_size && { local_window_size: 13 });
  await expect(selfTest(GPU)).rejects.toThrow("failed its self-test of sliding windows");
});

it.each([
  ["wrong", { k: 1 }],
  ["missing", { expert_weight_bits: 3 }],
])("serves only models without experts when its kernel for them is %s", async (_, change) => {
  spoil("ms.QMoE", () => change);
  const { device } = await selfTest(GPU);
  expect(device).toEqual({ ...GPU, lacksExperts: true });
  await expect(loadShards(tiny("qwen3_moe"), { device })).rejects.toThrow(/self-test of experts; use --device cpu/);
});

it("fails the self-test when it forgets its KV", async () => {
  const { run } = InferenceSession.prototype;
  vi.spyOn(InferenceSession.prototype, "run").mockImplementation(function (feeds, ...rest) {
    if (feeds.past_tokens?.data[0] > 0) feeds.page_table.data.fill(0);
    return run.call(this, feeds, ...rest);
  });
  await expect(selfTest(GPU)).rejects.toThrow(/failed its self-test/);
});

it("falls back to a float32 residual when the fused norm is wrong for small values", async () => {
  spoil("ms.SkipSimplifiedLayerNormalization", () => ({ epsilon: { float: 1e-8 } }));
  expect((await selfTest(GPU)).device).toEqual({ ...GPU, float32Residual: true });
});
