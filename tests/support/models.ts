// For tests of a gateway with several models.
import { expect } from "vitest";
import { referenceOf } from "./fixtures.js";

export const cardsOf = async (api) => (await (await fetch(`${api.url}/v1/models`)).json()).data;
/** In the gateway's order, as "name state". */
export const statesOf = async (api) => (await cardsOf(api)).map(({ id, state }) => `${id} ${state}`);
export const ringsOf = async (api, name) => (await api.topology()).rings.filter(({ model }) => model === name);

/** A request to a tiny model, and the text that transformers gives for it. */
export function tinyCase(family, model = family) {
  const { prompt, greedy, greedyText } = referenceOf(family);
  return { body: { model, prompt, temperature: 0, max_tokens: greedy.length, ignore_eos: true }, text: greedyText };
}

export async function checkStream(api, { body, text }) {
  const chunks = await api.chunks("/v1/completions", body);
  expect(chunks.map(({ choices }) => choices[0].text).join(""), body.model).toBe(text);
}

/** Streams each case again and again, all at once, until `action` has ended. Every reply must be right. */
export async function whileStreaming(api, cases, action) {
  let ended = false;
  const streams = cases.map(async (each) => {
    do await checkStream(api, each);
    while (!ended);
  });
  await Promise.all([action().finally(() => (ended = true)), ...streams]);
}
