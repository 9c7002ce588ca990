// Real nodes take the context that each plan chooses, with the second pool that goes with it.
import { expect, it } from "vitest";
import { copyOfTiny, FULL, readJson, tiny } from "../support/fixtures.js";
import { cardsOf } from "../support/models.js";
import { gateway, node } from "../support/processes.js";
import { streamThrough } from "../support/streams.js";

const POSITIONS = 32_768;

it.each(FULL ? ["gemma3_text", "qwen3_5"] : ["gemma3_text"])(
  "serves %s past 8,192 tokens by default, and finishes the reply after a kill",
  async (family) => {
    const { text_config } = readJson(`${tiny(family)}/config.json`);
    const longer = { max_position_embeddings: POSITIONS };
    const folder = copyOfTiny(family, text_config ? { text_config: { ...text_config, ...longer } } : longer);
    const api = await gateway(folder, ["--quant", "none", "--min-nodes", 2]);
    const [first] = ["a", "b"].map((name) => node(api.ring, name));
    await api.ready(2);
    expect((await cardsOf(api))[0].max_model_len).toBe(POSITIONS);
    const prompt = Array.from({ length: 9000 }, (_, index) => 5 + ((index * index) % 97));
    const body = { prompt, max_tokens: 200, ignore_eos: true, seed: 1 };
    const text = await api.text(body);
    expect(await streamThrough(api, [body], () => first.stop())).toEqual([text]);
    await api.ready(1);
  },
);
