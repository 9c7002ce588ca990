import { InferenceSession } from "onnxruntime-node";
import { afterEach, describe, expect, it, vi } from "vitest";
import { createSession } from "../../node/backends/session.js";
import { selfTest } from "../../node/devices/self-test.js";
import { Graph } from "../../node/model/graph.js";
import { QUANTS } from "../../shared/model/layout.js";
import { sum } from "../../shared/sum.js";
import { FAMILIES, FULL, GREEDY, logitsOf, maxDifference, referenceOf, tiny, VARIANTS } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { exactExpertsTest, paritySuite } from "../support/parity-suite.js";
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
  for (const quant of FULL ? QUANTS : (FEW_QUANTS[family] ?? QUANTS))
    paritySuite(family, { quant, device: GPU }, WIDER[family]?.[quant] ?? TOLERANCES[quant], FULL ? undefined : [[1]]);
}

for (const quant of ["int8", "int4"]) exactExpertsTest({ quant, device: GPU }, 0.05);

it("runs with the pages of 256 tokens that a ring with a CUDA node uses", async () => {
  const shards = await loadShards(tiny("qwen3"), { device: GPU, pageTokens: 256 });
  await shards.logits(prompt.slice(0, 44), 0, [2]);
  expect(maxDifference(await shards.logits(prompt.slice(44), 44, [2]), logitsOf("qwen3")[44])).toBeLessThan(
    TOLERANCES.none,
  );
  await shards.close();
});

it("draws the same token from the device's top-k as from whole logits", async () => {
  const shards = await loadShards(tiny("qwen3"), { device: GPU });
  const draw = async (sampling) =>
    (await shards.step([{ position: 0, tokens: prompt.slice(0, 9), pages: [1], sampling }]))[0].tokens;
  for (let seed = 0; seed < 8; seed++) {
    const sampling = { ...GREEDY, temperature: 2, topK: 20, topP: 0.9, seed };
    // A bias, even of zero, needs every logit.
    expect(await draw(sampling)).toEqual(await draw({ ...sampling, biases: [{ token: 0, bias: 0 }] }));
  }
  await shards.close();
});

describe("traffic to and from the device", () => {
  const bytes = (tensors, except = "") =>
    sum(Object.entries(tensors).map(([name, { data }]) => (name === except ? 0 : data.byteLength)));

  it("does not grow with the context, page table aside, and a ragged step is one run", async () => {
    const shards = await loadShards(tiny("qwen3"), { device: GPU, quant: "int8" });
    const run = vi.spyOn(InferenceSession.prototype, "run");
    const pages = [1, 2, 3, 4, 5, 6, 7, 8];
    await shards.step([
      { position: 0, tokens: Array(120).fill(5), pages },
      { position: 0, tokens: [7, 8], pages: [9] },
    ]);
    expect(run).toHaveBeenCalledTimes(1);
    const moved = [];
    for (const position of [2, 120]) {
      await shards.step([{ position, tokens: [5], pages, sampling: GREEDY }]);
      moved.push([bytes(run.mock.lastCall[0], "page_table"), bytes(await run.mock.results.at(-1).value)]);
    }
    // Up: one hidden state and nine numbers. Down: 256 logits with their ids, and their mass.
    expect(moved).toEqual(Array(2).fill([64 * 4 + 9 * 4, 256 * 8 + 4]));
    await shards.close();
  });
});

it("refuses to load a graph with an operator that would fall back to the CPU", async () => {
  const g = new Graph();
  g.output("y", "float32", g.op("Det", [g.input("x", "float32", [2, 2])]));
  await expect(createSession(g, { device: GPU, threads: 1 })).rejects.toThrow(/fallback to CPU/);
});

it("passes the self-test, which a device that forgets its KV fails", async () => {
  expect((await selfTest(GPU)).error).toBeLessThan(0.025);
  const { run } = InferenceSession.prototype;
  vi.spyOn(InferenceSession.prototype, "run").mockImplementation(function (feeds, ...rest) {
    if (feeds.past_tokens?.data[0] > 0) feeds.page_table.data.fill(0);
    return run.call(this, feeds, ...rest);
  });
  await expect(selfTest(GPU)).rejects.toThrow(/failed its self-test/);
});
