// What a request gets for the fields that it leaves out.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import { recommendedSampling } from "../../gateway/text/recommended-sampling.js";
import { copyOfTiny, referenceOf } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const messages = [{ role: "user", content: "Hi" }];
let api;

beforeAll(async () => {
  const folder = copyOfTiny("qwen3");
  const config = '{"do_sample": true, "top_k": 1, "repetition_penalty": 1.5, "max_time": Infinity}';
  writeFileSync(join(folder, "generation_config.json"), config);
  api = await serve(folder, ["--quant", "none", "--model-sampling", "--default-completion-stop", "aaa"]);
});

it("samples as the model recommends, unless the request says otherwise", async () => {
  expect((await api.openai.models.list()).data[0].recommended_sampling).toEqual({ top_k: 1, repetition_penalty: 1.5 });
  const body = { prompt: "Light", max_tokens: 40, ignore_eos: true, seed: 1 };
  const recommended = await api.text(body);
  expect(await api.text({ ...body, temperature: 0, top_k: 0, repetition_penalty: 1.5 })).toBe(recommended);
  expect(await api.text({ ...body, top_k: 0 })).not.toBe(recommended);
  expect(await api.text({ ...body, repetition_penalty: 1 })).not.toBe(recommended);
});

it("reads a model that does not sample as greedy, and passes over settings that are out of range", () => {
  expect(recommendedSampling('{"do_sample": false, "temperature": 0.6, "top_p": 7, "top_k": null}')).toEqual({
    temperature: 0,
  });
});

it("stops completions at their default, and not chats", async () => {
  const body = { max_tokens: 5, logit_bias: { 64: 100 } };
  expect((await api.complete({ ...body, prompt: "x" })).choices).toMatchObject([{ text: "", finish_reason: "stop" }]);
  expect(await api.text({ ...body, prompt: "x", stop: [] })).toBe("aaaaa");
  expect((await api.chat({ ...body, messages })).choices[0].message.content).toBe("aaaaa");
});

it("counts no completion tokens against a chat that asked for none", async () => {
  const { error } = await api.chat({ messages: [{ role: "user", content: "é ".repeat(400) }] });
  expect(error.message).toMatch(/requested (\d+) tokens \(\1 in the messages, 0 in the completion\)/);
});

it("never generates a token that generation_config.json suppresses", async () => {
  const { prompt, greedy } = referenceOf("llama");
  const folder = copyOfTiny("llama");
  writeFileSync(join(folder, "generation_config.json"), JSON.stringify({ suppress_tokens: [greedy[0], 10 ** 6] }));
  const own = await serve(folder, ["--nodes", 1, "--quant", "none"]);
  const { choices } = await own.complete({ prompt, temperature: 0, max_tokens: 1, logprobs: 2 });
  const [{ tokens, top_logprobs }] = choices.map(({ logprobs }) => logprobs);
  const ranked = Object.entries(top_logprobs[0]).sort((a, b) => b[1] - a[1]);
  expect(tokens).toEqual([ranked[1][0]]);
});
