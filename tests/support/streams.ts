// Long replies that a test can interrupt at a known point.
import { expect } from "vitest";
import { referenceOf } from "./fixtures.js";

/** Sampled and penalised, so that a replay must restore more than the tokens. */
export function longBodies(tokens) {
  const { prompt } = referenceOf("llama");
  return [0, 1, 2].map((seed) => ({
    prompt: prompt.slice(seed),
    seed,
    temperature: seed / 2,
    frequency_penalty: 0.3,
    max_tokens: tokens,
    ignore_eos: true,
  }));
}

/** Streams every body at once, calls `interrupt` when each has begun, and returns the texts. */
export async function streamThrough(api, bodies, interrupt) {
  let begun = 0;
  let interruption;
  const texts = await Promise.all(
    bodies.map(async (body) => {
      let text;
      for await (const chunk of await api.openai.completions.create({ ...body, stream: true })) {
        if (text === undefined && ++begun === bodies.length) interruption = interrupt();
        text = (text ?? "") + chunk.choices[0].text;
      }
      return text;
    }),
  );
  expect(begun).toBe(bodies.length);
  await interruption;
  return texts;
}
