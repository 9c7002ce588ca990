// What one step on a GPU runs, sends up and brings down.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { profile } from "../../bench/profile.js";
import { readProfile } from "../../bench/profile-events.js";
import { readShortlists, shortlists } from "../../node/backends/gpu/shortlist.js";
import { createSession } from "../../node/backends/session.js";
import { Graph } from "../../node/model/graph.js";
import { sum } from "../../shared/sum.js";
import { GREEDY, maxDifference, referenceOf, scratch, seeded, tiny } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { shortlistOf } from "../support/sampling.js";
import { loadShards } from "../support/shards.js";

const GPU = await needsGpu();
afterEach(() => vi.restoreAllMocks());

const { prompt } = referenceOf("qwen3");
const SHORTLIST_BYTES = 256 * 8 + 4;
const ROW_BYTES = 520 * 4;
const bytes = (tensors, except = /^$/) =>
  sum(Object.entries(tensors).map(([name, { data }]) => (except.test(name) ? 0 : data.byteLength)));

/** `step` also gives the bytes that each of its runs brought down. */
async function load(options = {}) {
  const shards = await loadShards(tiny("qwen3"), { device: GPU, quant: "int8", ...options });
  onTestFinished(() => shards.close());
  const run = vi.spyOn(InferenceSession.prototype, "run");
  async function step(parts) {
    run.mockClear();
    const results = await shards.step(parts);
    return { results, down: await Promise.all(run.mock.results.map(async ({ value }) => bytes(await value))) };
  }
  return { step, run };
}

it.each(["llama", "qwen3"])("runs 12 operators for a layer of %s, and copies nothing between them", async (family) => {
  const folder = scratch();
  const profilePrefix = join(folder, "profile");
  const shards = await loadShards(tiny(family), { device: GPU, quant: "int4", cuts: [1, 3], profilePrefix });
  await shards.step([{ position: 0, tokens: [5], pages: [1], sampling: GREEDY }]);
  await shards.close();
  const profiles = await Promise.all(
    readdirSync(folder)
      .sort()
      .map((file) => readProfile(join(folder, file))),
  );
  const [one, two, last] = profiles.map((runs) => runs.at(-1).operators.map(({ operator }) => operator));
  expect(two.length - one.length).toBe(12);
  expect([...two, ...last].filter((operator) => operator.startsWith("Memcpy"))).toEqual([]);
});

it("prints a profile whose parts add up to the step", async () => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  await profile(tiny("qwen3"), GPU, { quant: "int8", threads: 1, depth: 64, rounds: 2 });
  const tables = log.mock.calls.map(([text]) => text).filter((text) => text.includes("| Upload |"));
  expect(tables).toHaveLength(3);
  for (const table of tables) {
    const cells = (label) =>
      table
        .match(new RegExp(`\\| ${label} \\|(.*)`))[1]
        .split("|")
        .map(Number);
    const parts = [
      "Upload",
      "All operators",
      "Between operators",
      "Waiting and read-back",
      "Host work outside the graph",
    ];
    expect(sum(parts.map((label) => cells(label)[1])) / cells("Whole step")[1]).toBeCloseTo(1, 1);
    expect([cells("PagedAttention")[0], cells("MatMulNBits")[0]]).toEqual([4, 17]);
  }
});

it("runs a ragged step once, and moves no more as the context grows, page table aside", async () => {
  const { step, run } = await load();
  const pages = [1, 2, 3, 4, 5, 6, 7, 8];
  const ragged = await step([
    { position: 0, tokens: Array(120).fill(5), pages },
    { position: 0, tokens: [7, 8], pages: [9] },
  ]);
  expect(ragged.down).toHaveLength(1);
  for (const position of [2, 120]) {
    const { down } = await step([{ position, tokens: [5], pages, sampling: GREEDY }]);
    const [feeds] = run.mock.lastCall;
    // One hidden state, nine numbers and a flag go up. The bounds are what spares attention from reading lengths back.
    expect([bytes(feeds, /_table$/), down]).toEqual([64 * 4 + 9 * 4 + 1, [SHORTLIST_BYTES]]);
    expect([...feeds.length_bounds.data]).toEqual([1, position + 1, position + 1]);
  }
});

it("computes a chunk of 512 tokens in one run, as the CPU does", async () => {
  const tokens = Array.from({ length: 512 }, (_, index) => prompt[index % prompt.length]);
  const part = {
    position: 0,
    tokens,
    pages: Array.from({ length: 32 }, (_, page) => 1 + page),
    targets: tokens.slice(-8),
  };
  const onCpu = await loadShards(tiny("qwen3"), { contextTokens: 512 });
  onTestFinished(() => onCpu.close());
  const [expected] = await onCpu.step([part]);
  const { results, down } = await (await load({ contextTokens: 512, quant: "none" })).step([part]);
  expect(down).toHaveLength(1);
  expect(maxDifference(results[0].targetLogprobs, expected.targetLogprobs)).toBeLessThan(0.03);
});

it.each([
  { temperature: 0 },
  { temperature: 2, topK: 20, topP: 0.9 },
  { temperature: 0.7, topP: 0.8 },
  { temperature: 0.7, topK: 20, repetitionPenalty: 1.05, history: prompt.slice(0, 9), suppressed: [0, 1] },
])("brings down 2 KB for %j, and draws what the whole row gives", async (settings) => {
  const { step } = await load();
  const part = (page, sampling) => ({ position: 0, tokens: prompt.slice(0, 9), pages: [page], sampling });
  for (let seed = 0; seed < 6; seed++) {
    const sampling = { ...GREEDY, ...settings, seed };
    // A mask needs every logit, but only for its own row.
    const masked = { ...sampling, allowed: Buffer.alloc(65, 0xff) };
    const { results, down } = await step([part(1, sampling), part(2, masked)]);
    expect([results[0].tokens, down]).toEqual([results[1].tokens, [2 * SHORTLIST_BYTES + ROW_BYTES]]);
    expect((await step([part(1, sampling)])).down).toEqual([SHORTLIST_BYTES]);
  }
});

it("fetches the whole row for a draw that leaves the shortlist, and draws the same with log-probabilities", async () => {
  const { step } = await load();
  const traffic = new Set();
  for (let seed = 0; seed < 16; seed++) {
    const part = {
      position: 0,
      tokens: prompt.slice(0, 9),
      pages: [1],
      sampling: { ...GREEDY, temperature: 50, seed, extraRows: 1 },
    };
    const { results, down } = await step([part]);
    traffic.add(down.join());
    expect(results[0].tokens).toHaveLength(2);
    const scored = await step([{ ...part, topLogprobs: 1 }]);
    expect(scored.results[0].tokens).toEqual(results[0].tokens);
    // A greedy step makes the runner expect the next draw to stay on the list.
    await step([{ ...part, sampling: GREEDY }]);
  }
  const listed = 2 * SHORTLIST_BYTES;
  expect(traffic).toEqual(new Set([`${listed}`, `${listed},${listed + 2 * ROW_BYTES}`]));
});

it("brings whole rows with the next step, once a draw has left the shortlist", async () => {
  const { step } = await load();
  const runs = [];
  for (let seed = 0; seed < 24; seed++) {
    const sampling = { ...GREEDY, temperature: 50, seed };
    runs.push((await step([{ position: 0, tokens: [5], pages: [1], sampling }])).down.length);
    // Another sequence's step in between changes nothing.
    await step([{ id: 1, position: 0, tokens: [5], pages: [2], sampling: GREEDY }]);
  }
  expect(runs.join("")).toMatch(/2/);
  expect(runs.join("")).not.toMatch(/22/);
});

it.each([2048, Infinity])(
  "finds the best of Qwen's vocabulary and the mass of all, sorting %d at a time",
  async (width) => {
    const [vocabulary, sampled, temperatures] = [151_936, 151_669, [0.6, 1.5]];
    const g = new Graph();
    g.output("best", "float32", shortlists(g, g.input("logits", "float32", ["rows", vocabulary]), sampled, width));
    const session = await createSession(g, { device: GPU, threads: 1 });
    onTestFinished(() => session.release());
    const random = seeded(1);
    // The first row's best are all among its first ids, and padding is above them all.
    const logits = Float32Array.from({ length: 2 * vocabulary }, (_, at) =>
      at % vocabulary >= sampled ? 99 : 8 * random() + (at < 300 ? 8 : 0),
    );
    const { best } = await session.run({
      logits: new Tensor(logits, [2, vocabulary]),
      temperatures: new Tensor("float32", temperatures, [2, 1]),
    });
    for (const [row, actual] of readShortlists(best.data, 2).entries()) {
      const own = logits.subarray(row * vocabulary, row * vocabulary + sampled);
      const expected = shortlistOf(own, 256, temperatures[row]);
      expect([actual.logits, Float32Array.from(actual.ids, (id) => own[id])]).toEqual([
        expected.logits,
        expected.logits,
      ]);
      expect([new Set(actual.ids).size, actual.mass / expected.mass]).toEqual([256, expect.closeTo(1, 4)]);
    }
  },
);
