// Drawing from a row's best logits, as a GPU sends them down.
import fc from "fast-check";
import { expect, it } from "vitest";
import { Sampler, shortlistTemperature } from "../../node/stage/outputs/sampler.js";
import { GREEDY, seeded } from "../support/fixtures.js";
import { distribution, shortlistOf } from "../support/sampling.js";

const LOGITS = [1, -1, 2.5, 0, 2, -3, 0.5, 1.5, 0.25, 1.25, -0.5, 0.75];

it.each([
  { temperature: 1 },
  { temperature: 3 },
  { temperature: 1, topP: 0.5 },
  { temperature: 1, topP: 0.85 },
  { temperature: 2, topP: 0.7 },
  { temperature: 1, minP: 0.2 },
  { temperature: 1, minP: 0.5 },
  { temperature: 1.5, topP: 0.95, minP: 0.25 },
  { temperature: 2, topK: 2 },
  { temperature: 2, topK: 7, topP: 0.9 },
])("follows the distribution for %j, whether or not the draw stays on the list", (settings) => {
  const draws = 40_000;
  const sampler = new Sampler(LOGITS.length);
  const shortlist = shortlistOf(LOGITS, 3, settings.temperature);
  const counts = LOGITS.map(() => 0);
  for (let seed = 0; seed < draws; seed++) {
    const sampling = { ...GREEDY, ...settings, seed };
    const token = sampler.sample(Float32Array.from(LOGITS), sampling, 3, shortlist);
    if ((sampler.sampleListed(shortlist, sampling, 3) ?? token) !== token) throw new Error(`seed ${seed} differs`);
    counts[token]++;
  }
  for (const [id, p] of distribution(LOGITS, settings).entries()) {
    expect(Math.abs(counts[id] / draws - p)).toBeLessThanOrEqual(4.5 * Math.sqrt((p * (1 - p)) / draws));
  }
});

it("draws the whole row's token for greedy and top_k, with ties, penalties and suppressed tokens", () => {
  const token = fc.nat(19);
  const settings = fc.record({
    temperature: fc.constantFrom(0, 0.05, 0.7, 2),
    topK: fc.integer({ min: 1, max: 9 }),
    topP: fc.constantFrom(1, 0.8),
    minP: fc.constantFrom(0, 0.1),
    repetitionPenalty: fc.constantFrom(1, 1.5),
    presencePenalty: fc.constantFrom(0, 2),
    history: fc.array(token, { maxLength: 6 }),
    suppressed: fc.array(token, { maxLength: 4 }),
    biases: fc.array(fc.record({ token, bias: fc.constant(-100) }), { maxLength: 2 }),
    seed: fc.nat(),
  });
  const rows = fc.array(fc.integer({ min: -12, max: 12 }), { minLength: 20, maxLength: 20 });
  const sampler = new Sampler(20);
  let decided = 0;
  fc.assert(
    fc.property(rows, settings, (steps, own) => {
      const [row, sampling] = [steps.map((step) => step / 4), { ...GREEDY, ...own }];
      const listed = sampler.sampleListed(shortlistOf(row, 8, shortlistTemperature(sampling)), sampling, 9);
      if (listed === undefined) return;
      decided++;
      expect(listed).toBe(sampler.sample(Float32Array.from(row), sampling, 9));
    }),
    { seed: 1, numRuns: 5000 },
  );
  expect(decided).toBeGreaterThan(2500);
});

it("leaves a peaked row's list only as often as its unlisted tokens are drawn", () => {
  const random = seeded(3);
  const row = Array.from({ length: 5000 }, (_, id) => -1.6 * Math.log(1 + id) + random());
  const shortlist = shortlistOf(row, 256, 1);
  const sampler = new Sampler(row.length);
  const misses = (settings) =>
    Array.from({ length: 4000 }, (_, seed) => ({ ...GREEDY, temperature: 1, ...settings, seed })).filter(
      (sampling) => sampler.sampleListed(shortlist, sampling, 3) === undefined,
    ).length;
  const unlisted =
    1 - shortlist.logits.reduce((mass, logit) => mass + Math.exp(logit - shortlist.logits[0]), 0) / shortlist.mass;
  expect([misses({ topP: 0.95 }), misses({ minP: 0.01 }), misses({ topK: 200 })]).toEqual([0, 0, 0]);
  expect(Math.abs(misses({}) - 4000 * unlisted)).toBeLessThan(4.5 * Math.sqrt(4000 * unlisted));
});

it.each([
  { allowed: Buffer.of(1) },
  { biases: [{ token: 1, bias: 1 }] },
  { history: [1], presencePenalty: -1 },
  { history: [1], repetitionPenalty: 0.5 },
  { temperature: 1, history: [1], repetitionPenalty: 1.1 },
  { temperature: 1, topK: 256 },
])("asks for no shortlist for %j", (settings) => {
  expect(shortlistTemperature({ ...GREEDY, ...settings })).toBeUndefined();
});
