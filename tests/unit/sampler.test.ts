import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Sampler } from "../../node/stage/outputs/sampler.js";
import { GREEDY } from "../support/fixtures.js";
import { distribution } from "../support/sampling.js";

function draw(logits, settings, position = 3, vocabulary = logits.length) {
  return new Sampler(vocabulary).sample(Float32Array.from(logits), { ...GREEDY, ...settings }, position);
}

describe("draws", () => {
  const logits = [1, -1, 2.5, 0, 2, -3, 0.5, 1.5];

  it.each([
    { temperature: 1 },
    { temperature: 0.5 },
    { temperature: 2, topK: 3 },
    { temperature: 1, topP: 0.8 },
    { temperature: 1, minP: 0.2 },
    { temperature: 1.5, topK: 6, topP: 0.9, minP: 0.1 },
  ])("follow the distribution for %j, over seeds and over positions", (settings) => {
    const draws = 20_000;
    for (const vary of [(n) => draw(logits, { ...settings, seed: n }), (n) => draw(logits, settings, n)]) {
      const counts = logits.map(() => 0);
      for (let n = 0; n < draws; n++) counts[vary(n)]++;
      for (const [id, p] of distribution(logits, settings).entries()) {
        expect(Math.abs(counts[id] / draws - p)).toBeLessThanOrEqual(4.5 * Math.sqrt((p * (1 - p)) / draws));
      }
    }
  });

  it("keep exactly the tokens that a sort would", () => {
    const rows = fc.uniqueArray(fc.integer({ min: -64, max: 64 }), { minLength: 2, maxLength: 24 });
    fc.assert(
      fc.property(rows, fc.nat(12), fc.integer({ min: 1, max: 100 }), (steps, topK, percent) => {
        const row = steps.map((step) => step / 64);
        const settings = { temperature: 1, topK, topP: percent / 100 };
        const drawn = new Set(Array.from({ length: 1500 }, (_, seed) => draw(row, { ...settings, seed })));
        expect(drawn).toEqual(new Set(distribution(row, settings).flatMap((p, id) => (p > 0 ? [id] : []))));
      }),
      { numRuns: 60 },
    );
  });
});

it("is greedy at temperature 0 and at top_p 0", () => {
  for (let seed = 0; seed < 50; seed++) {
    expect(draw([1, 1.1, 1], { seed })).toBe(1);
    expect(draw([1, 1.1, 1], { seed, temperature: 2, topP: 0 })).toBe(1);
  }
});

it("never draws a padding id or a suppressed one", () => {
  expect(draw([1, 2, 3, 9], {}, 0, 3)).toBe(2);
  expect(
    draw(
      [1, 2, 3, 9],
      {
        suppressed: [2],
        biases: [
          { token: 2, bias: 100 },
          { token: 3, bias: 100 },
        ],
      },
      0,
      3,
    ),
  ).toBe(1);
});

it("applies each penalty as its source defines it", () => {
  const history = { history: [0, 1, 1], promptTokens: 1 };
  expect(draw([0, 3, 2.1], { ...history, frequencyPenalty: 0.5 })).toBe(2);
  expect(draw([0, 3, 2.1], { ...history, presencePenalty: 0.5 })).toBe(1);
  expect(draw([3, 0, 2.1], { ...history, presencePenalty: 2, frequencyPenalty: 2 })).toBe(0);
  expect(draw([3, 0, 2.1], { ...history, repetitionPenalty: 1.5 })).toBe(2);
  expect(draw([-1, -9, -1.4], { ...history, repetitionPenalty: 1.5 })).toBe(2);
  expect(draw([0, 3, 1.9], { ...history, repetitionPenalty: 1.5 })).toBe(1);
});
