// What every device must compute, checked against logits recorded from transformers.
import { describe, expect, it, onTestFinished } from "vitest";
import { DirectPages } from "../../node/direct/direct-pages.js";
import { CPU } from "../../shared/devices.js";
import {
  copyOfTiny,
  editTensor,
  GREEDY,
  logitsOf,
  maxDifference,
  open,
  referenceOf,
  tensorsIn,
  tiny,
} from "./fixtures.js";
import { loadShards } from "./shards.js";

export function logSoftmax(row, id) {
  return row[id] - Math.log(row.reduce((mass, logit) => mass + Math.exp(logit), 0));
}

/** `tolerance` is the largest error allowed in a logit; the logits themselves span about ±4. */
export function paritySuite(family, options, tolerance, splits = [[], [2], [1, 3]]) {
  const { prompt } = referenceOf(family);
  const expected = logitsOf(family);
  const expectedScores = prompt.slice(1).map((next, row) => logSoftmax(expected[row], next));
  const scored = (position, end, pages) => ({
    position,
    pages,
    tokens: prompt.slice(position, end),
    targets: prompt.slice(position + 1, end + 1),
  });

  async function load(cuts = []) {
    const shards = await loadShards(tiny(family), { ...options, cuts });
    onTestFinished(() => shards.close());
    return shards;
  }

  describe(`${family}, ${options.quant}`, () => {
    it.each(splits.map((cuts) => [cuts]))(
      "gives transformers' logits when cut at %j, whole and in chunks",
      async (cuts) => {
        const shards = await load(cuts);
        expect(maxDifference(await shards.logits(prompt, 0, [3, 1, 2]), expected.at(-1))).toBeLessThan(tolerance);
        // The same pages in another order, so each still holds what the first pass left.
        let position = 0;
        for (const end of [1, 2, 15, 16, 17, 33, 34, 35, 45]) {
          const logits = await shards.logits(prompt.slice(position, end), position, [2, 3, 1]);
          expect(maxDifference(logits, expected[end - 1]), `after ${end} tokens`).toBeLessThan(tolerance);
          position = end;
        }
      },
    );

    it("scores a ragged batch of prefills and decodes as it scores each alone", async () => {
      const shards = await load([2]);
      const tables = [
        [9, 4, 7],
        [1, 8, 2],
        [5, 12, 3],
        [6, 11, 10],
      ];
      const schedule = [
        [30, 3, 17, 3],
        [31, 4, 18, 40],
        [32, 5, 44, 41],
        [44, 17, 0, 42],
      ];
      const done = [0, 0, 0, 0];
      for (const ends of schedule) {
        const parts = ends.flatMap((end, index) => (end ? [scored(done[index], end, tables[index])] : []));
        for (const [index, { targetLogprobs }] of (await shards.step(parts)).entries()) {
          const { position, tokens } = parts[index];
          expect(maxDifference(targetLogprobs, expectedScores.slice(position, position + tokens.length))).toBeLessThan(
            tolerance,
          );
        }
        for (const [index, end] of ends.entries()) done[index] = end;
      }
    });

    it("runs a chunk that needs no logits, and samples after the next", async () => {
      const shards = await load();
      const [silent] = await shards.step([{ position: 0, tokens: prompt.slice(0, 20), pages: [1, 2, 3] }]);
      expect(silent).toMatchObject({ tokens: [], failure: "" });
      const [{ tokens }] = await shards.step([
        { position: 20, tokens: prompt.slice(20), pages: [1, 2, 3], sampling: GREEDY },
      ]);
      const row = expected.at(-1).subarray(0, 505);
      expect(row[tokens[0]]).toBeGreaterThan(Math.max(...row) - 2 * tolerance);
    });
  });
}

/** What makes a token of these models take every expert, so that no near tie can be broken differently. */
export const EVERY_EXPERT = {
  gpt_oss_bf16: { num_experts_per_tok: 4 },
  gemma4_moe: { top_k_experts: 5 },
  qwen3_5_moe: { num_experts_per_tok: 4 },
  deepseek_v3: { num_experts_per_tok: 8, topk_group: 4 },
};

/** Rounding hides faults in quantised experts, so this gives them weights that 4 and 8 bits hold exactly. */
export function exactExpertsTest(options, tolerance, how = "", family = "qwen3_moe") {
  it(`computes ${options.quant} experts ${how}as it does float ones, when no weight is rounded`, async () => {
    const folder = copyOfTiny(family, EVERY_EXPERT[family] ?? { num_experts_per_tok: 8 });
    const { gainOffset } = (await open(folder)).spec.output.norm;
    for (const [name, { shape }] of Object.entries(tensorsIn(folder))) {
      const isLastNorm = name === "model.norm.weight";
      if ((shape.length === 1 && !isLastNorm) || name.includes("conv1d")) continue;
      editTensor(folder, name, (bytes) => {
        // In bfloat16, ±0.125 by each weight's sign; and 1 for the last norm, whose gain is folded into the head.
        const one = gainOffset ? 0 : 0x3f80;
        for (let at = 0; at < bytes.length; at += 2)
          bytes.writeUInt16LE(isLastNorm ? one : (bytes.readUInt16LE(at) & 0x8000) | 0x3e00, at);
      });
    }
    const { prompt } = referenceOf(family);
    const [exact, quantised] = [await loadShards(folder), await loadShards(folder, options)];
    onTestFinished(() => Promise.all([exact.close(), quantised.close()]));
    for (const [position, end] of [
      [0, 44],
      [44, 45],
    ]) {
      const logits = (shards) => shards.logits(prompt.slice(position, end), position, [1, 2, 3]);
      const error = maxDifference(await logits(quantised), await logits(exact));
      expect(error).toBeLessThan(tolerance);
    }
  });
}

/** Long enough for a window's pages to be reused, as direct calls take them in rotation. */
export function tailPoolTest(family, options, tolerance) {
  it(`gives the same logits for ${family} from a small pool of tails as from whole tables`, async () => {
    const sizes = { contextTokens: 2048, pageTokens: 32, pages: 33 };
    const shards = await loadShards(tiny(family), { ...options, ...sizes, tailPages: 24 });
    const plain = await loadShards(tiny(family), { ...sizes, contextTokens: 1024 });
    onTestFinished(() => Promise.all([shards.close(), plain.close()]));
    const pools = new DirectPages({ ...sizes, tailPages: 24, cache: { model: shards }, device: CPU }, 0);
    const [other, own] = [0, 1].map(() => ({ pages: [], tail: [] }));
    pools.grow(other, 40);
    pools.grow(own, 500);
    const text = Array.from({ length: 501 }, (_, index) => (index * index) % 500);
    let position = 0;
    for (const end of [200, 400, 499, 500]) {
      const { pages, tail } = pools.placeOf(own, position, end);
      const chunk = { position, pages, tokens: text.slice(position, end), targets: [text[end]] };
      const [[actual], [expected]] = [
        await shards.step([{ ...chunk, tail: { values: tail } }]),
        await plain.step([chunk]),
      ];
      expect(maxDifference(actual.targetLogprobs, expected.targetLogprobs)).toBeLessThan(tolerance);
      position = end;
    }
    expect(own.tail.length).toBeLessThan(own.pages.length);
  });
}
