// What the largest requests cost the gateway, and the others.
import { expect, it } from "vitest";
import { Sampler } from "../../node/stage/outputs/sampler.js";
import { MIB } from "../../shared/format.js";
import { Step } from "../../shared/generated/node_service.js";
import { GREEDY, seeded } from "../support/fixtures.js";
import { choicesOf, jobOf, promptOf, TimedRing, VOCABULARY } from "../support/timed-ring.js";

const biasesOf = (length) => Array.from({ length }, (_, token) => ({ token: VOCABULARY - 1 - token, bias: -100 }));
const bytesOf = (sequences) => Step.encode({ epoch: 1, number: 1, sequences }).finish().length;

function masked(job) {
  const mask = new Uint8Array(262_144 / 8);
  return { ...job, task: { ...job.task, constraint: { first: mask, after: async () => mask } } };
}

it.each([
  ["150,000 biases", jobOf([1], 2, { biases: biasesOf(150_000) }), 4, 4.5],
  ["5,000 biases", jobOf([1], 3, { biases: biasesOf(5000) }), 63, 2],
  ["a penalty on 20,000 tokens", jobOf(promptOf(20_000), 2, { repetitionPenalty: 1.1 }), 63, 2.2],
  ["masks", masked(jobOf([1], 3)), 63, 2],
])("keeps steps small under choices with %s, and a light stream in every one", async (_, heavy, choices, mostMib) => {
  const ring = new TimedRing();
  const leaves = new AbortController();
  ring.submit(jobOf([1], 20_000), leaves.signal);
  const steps = [];
  ring.onStep = (sequences) => steps.push({ bytes: bytesOf(sequences), light: sequences.some(({ id }) => id === 1) });
  let ended = false;
  const error = ring.submit(choicesOf(heavy, choices)).finally(() => (ended = true));
  await ring.until(() => ended);
  leaves.abort();
  expect(await error).toBeUndefined();
  expect(Math.max(...steps.map(({ bytes }) => bytes))).toBeLessThan(mostMib * MIB);
  expect(steps.filter(({ light }) => !light)).toEqual([]);
});

it("reads a prompt as often for 256 choices as for one", async () => {
  async function reads(choices) {
    let count = 0;
    const prompt = new Proxy(promptOf(8000), {
      get: (tokens, key) => {
        count++;
        return tokens[key];
      },
    });
    const ring = new TimedRing();
    ring.submit(choicesOf(jobOf(prompt, 1, { repetitionPenalty: 1.1 }), choices));
    const onSubmit = count;
    await ring.until();
    return { onSubmit, inAll: count, computed: ring.queue.tally.promptTokens - ring.queue.tally.cachedTokens };
  }
  const [one, many] = [await reads(1), await reads(256)];
  expect(many.onSubmit).toBeLessThan(8000);
  expect(many.inAll).toBeLessThan(20 * one.inAll);
  expect(many.computed).toBe(8000 + 255 * 16);
});

it.each([{ repetitionPenalty: 1.5 }, { presencePenalty: 1 }, { frequencyPenalty: 0.7, repetitionPenalty: 0.8 }])(
  "sends a short history for %o that penalises as the whole one would",
  async (penalties) => {
    const random = seeded(1);
    const prompt = Array.from({ length: 600 }, () => 1600 + Math.floor(random() * 12));
    const ring = new TimedRing();
    const tokens = [...prompt];
    const sampler = new Sampler(1700);
    const row = Float32Array.from({ length: 1700 }, () => random() - 0.5);
    const penalised = (sampling) => {
      const logits = row.slice();
      sampler.sample(logits, sampling, tokens.length);
      return logits;
    };
    ring.onStep = ([{ position, sampling, tokens: sent }]) => {
      if (position >= prompt.length) tokens.push(...sent);
      if (!sampling) return;
      expect(sampling.history.length).toBeLessThan(12 + 20);
      expect(penalised(sampling)).toEqual(penalised({ ...GREEDY, ...penalties, history: tokens, promptTokens: 600 }));
    };
    ring.submit(jobOf(prompt, 20, penalties));
    await ring.until();
    expect(tokens).toHaveLength(619);
  },
);
