// Real models that see, against transformers. A tile takes seconds on a CPU, so CI reads only one.
import { readFileSync } from "node:fs";
import { afterEach, expect, it } from "vitest";
import { FULL, fixture, REAL_CACHE, readJson } from "../support/fixtures.js";
import { dataUrl, imagePart } from "../support/pictures.js";
import { serve, stopAll } from "../support/processes.js";

const { smolvlm, siglip } = readJson(fixture("real-vision", "reference.json"));
const urlOf = (file) => dataUrl(readFileSync(fixture("real-vision", file)));
const start = (model, ...flags) => serve(model, ["--cache-dir", REAL_CACHE, ...flags]);
const TIMEOUT_MS = 900_000;

afterEach(stopAll);

async function ask(api, { file, detail, question }) {
  const content = [imagePart(urlOf(file), detail), { type: "text", text: question }];
  // A reply that is not streamed could outlast fetch's five minutes without a byte.
  const body = { messages: [{ role: "user", content }], temperature: 0, max_tokens: 24 };
  const stream = api.openai.chat.completions.stream({ ...body, stream_options: { include_usage: true } });
  const { choices, usage } = await stream.finalChatCompletion();
  return { promptTokens: usage.prompt_tokens, tokens: usage.completion_tokens, text: choices[0].message.content };
}

it.each(FULL ? [3, 1] : [3])(
  "SmolVLM with --quant none gives transformers' prompt length and greedy text on %i nodes",
  async (nodes) => {
    const api = await start(smolvlm.model, "--quant", "none", "--nodes", nodes);
    for (const chat of smolvlm.chats.filter(({ tiles }) => FULL || tiles === 1))
      expect(chat).toMatchObject(await ask(api, chat));
  },
  TIMEOUT_MS,
);

it.runIf(FULL)(
  "SmolVLM reads a sign at the default quantisation",
  async () => {
    const { text } = await ask(await start(smolvlm.model), smolvlm.chats[1]);
    expect(text).toMatch(/open until ?9/i);
  },
  TIMEOUT_MS,
);

it.runIf(FULL)("SigLIP gives the scores of transformers' pipeline", async () => {
  const { model, file, candidate_labels, result } = siglip;
  const api = await start(model, "--quant", "none", "--nodes", 2);
  const body = { inputs: urlOf(file), parameters: { candidate_labels } };
  const scored = await (await api.post("/v1/tasks/zero-shot-image-classification", body)).json();
  // Most scores are far below a thousandth, so their logarithms are compared.
  expect(scored.map(({ label, score }) => [label, Math.log(score)])).toEqual(
    result.map(({ label, score }) => [label, expect.closeTo(Math.log(score), 2)]),
  );
});
