// PEFT adapters on a ring of real processes, by each of the ways to name one.
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { adapterOf, adapterReference, editedAdapter } from "../support/adapters.js";
import { maxDifference, referenceOf, scratch, tiny } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { failure, gateway, node, run, serve } from "../support/processes.js";

const { prompt, greedyText } = referenceOf("llama");
const EXACT = ["--quant", "none", "--kv-tokens", 512];
const GREEDY = { prompt, temperature: 0, max_tokens: 40, ignore_eos: true };

async function expectPeft(api, model, name) {
  const { choices } = await api.complete({ model, prompt, echo: true, logprobs: 0, max_tokens: 0 });
  expect(maxDifference(choices[0].logprobs.token_logprobs.slice(1), adapterReference(name).logprobs)).toBeLessThan(
    0.01,
  );
}

const cardsOf = async (api) => (await api.openai.models.list()).data;

describe("on two nodes", () => {
  const cacheDir = scratch();
  const cachedAdapters = () => readdirSync(cacheDir, { recursive: true }).filter((path) => path.endsWith(".lora1"));
  let api;
  let nodes;
  const ringlet = (...args) => run([...args, "--url", api.url]);
  beforeAll(async () => {
    api = await gateway(tiny("llama"), [
      tiny("qwen3"),
      ...EXACT,
      "--min-nodes",
      2,
      "--adapter",
      `all=${adapterOf("llama")}`,
    ]);
    nodes = ["a", "b"].map((name) => node(api.ring, name, ["--cache-dir", cacheDir, "--no-prefetch"]));
    await api.process.printed(/Ready at/);
  });

  it("lists an adapter as a model, with its base", async () => {
    expect((await cardsOf(api)).at(-1)).toMatchObject({
      id: "all",
      parent: "llama",
      state: "ready",
      capabilities: ["completion"],
    });
    expect((await (await fetch(`${api.url}/api/tags`)).json()).models.at(-1).name).toMatch(/^all/);
    expect((await ringlet("ls")).output).toMatch(/all +ready .* adapter of llama/);
    expect((await api.topology()).rings.map(({ model }) => model)).toEqual(["llama", "qwen3"]);
    await expectPeft(api, "all", "llama");
  });

  it("loads another while a reply streams, finds its base, and never shares KV between them", async () => {
    const streaming = api.text({ ...GREEDY, max_tokens: 400 });
    expect(await ringlet("load", adapterOf("llama_patterns"), "--name", "some")).toMatchObject({ code: 0 });
    expect((await streaming).startsWith(greedyText.slice(0, 20))).toBe(true);
    await expectPeft(api, "some", "llama_patterns");

    const models = ["llama", "all", "some"];
    const fresh = { ...GREEDY, prompt: prompt.toReversed() };
    const replies = [];
    for (const model of models) replies.push(await api.complete({ ...fresh, model }));
    expect(replies.map(({ usage }) => usage.prompt_tokens_details.cached_tokens)).toEqual([0, 0, 0]);
    expect(replies.map(({ model }) => model)).toEqual(models);
    const texts = replies.map(({ choices }) => choices[0].text);
    expect(new Set(texts).size).toBe(3);
    const together = await Promise.all(models.map((model) => api.complete({ ...fresh, model })));
    expect(together.map(({ choices }) => choices[0].text)).toEqual(texts);
    expect(together.map(({ usage }) => usage.prompt_tokens_details.cached_tokens)).toEqual([32, 32, 32]);
    expect(await api.text(GREEDY)).toBe(greedyText);
  });

  it("evaluates an adapter through the ring port as through the API", async () => {
    const file = join(scratch(), "text.txt");
    writeFileSync(file, "The rays of light are refracted by the prism.");
    const loss = async (...args) => JSON.parse((await run(["eval", file, "--json", ...args])).output).loss;
    const own = await loss("--model", "all", "--url", api.url);
    expect(await loss("--model", "all", "--join", api.ring)).toBeCloseTo(own, 3);
    expect(await loss("--join", api.ring)).not.toBeCloseTo(own, 2);
  });

  it("refuses what it cannot serve, with the reason, and disturbs nothing", async () => {
    const { epoch } = await api.topology();
    const refusal = (...args) => failure(["load", ...args, "--name", "bad", "--url", api.url]);
    expect(await refusal(adapterOf("gpt2"))).toMatch(
      /on "llama", it is for another base.*on "qwen3", it is for another base/,
    );
    expect(await refusal(adapterOf("qwen3"), "--base", "llama")).toMatch(/another base: .* is \d+ × \d+ in that one/);
    expect(await refusal(adapterOf("llama"), "--base", "none")).toMatch(/its base, "none", must be listed or loaded/);
    expect(await refusal(editedAdapter("llama", { use_dora: true }))).toMatch(
      /cannot use adapter .*"use_dora" is true/,
    );
    expect(await refusal(adapterOf("llama"), "--quant", "int4")).toMatch(/'quant' is a setting of its base/);
    expect(await failure(["unload", "llama", "--url", api.url])).toMatch(
      /is the base of "all", "some"; unload its adapters first/,
    );
    expect((await cardsOf(api)).map(({ id }) => id)).toEqual(["llama", "qwen3", "all", "some"]);
    expect((await api.topology()).epoch).toBe(epoch);
  });

  it("unloads one, and frees its files", async () => {
    expect(cachedAdapters()).toHaveLength(4 + 3);
    expect(await ringlet("unload", "some")).toMatchObject({ code: 0 });
    expect((await api.complete({ ...GREEDY, model: "some" })).status).toBe(404);
    await expect.poll(cachedAdapters).toHaveLength(4);
  });

  it("finishes an adapter's reply when a node dies", async () => {
    const request = { ...GREEDY, model: "all", max_tokens: 300 };
    const expected = await api.text(request);
    let text = "";
    for await (const { choices } of await api.openai.completions.create({ ...request, stream: true })) {
      nodes[1].child.kill("SIGKILL");
      text += choices[0].text;
    }
    expect(text).toBe(expected);
    await expectPeft(api, "all", "llama");
  });
});

it("takes adapters from the config file and the hub, remembers one that was loaded, and then needs no hub", async () => {
  const hub = await startHub(adapterOf("llama_patterns"));
  const config = join(scratch(), "ringlet.yaml");
  writeFileSync(
    config,
    `models:\n  - {model: ${adapterOf("llama")}, name: listed, base: llama, defaults: {max_tokens: 3}}\n`,
  );
  const args = [...EXACT, "--config", config, "--state-dir", scratch(), "--cache-dir", scratch()];
  const options = { env: { ...hub.env, HF_HOME: scratch() } };
  const first = await serve(tiny("llama"), args, options);
  expect(await first.json("/models/load", { model: REPO })).toMatchObject({ status: 200, id: REPO, parent: "llama" });
  await first.process.stop("SIGTERM");
  hub.close();

  const second = await serve(tiny("llama"), args, options);
  await expectPeft(second, "listed", "llama");
  await expectPeft(second, REPO, "llama_patterns");
  expect((await second.complete({ model: "listed", prompt, ignore_eos: true })).usage.completion_tokens).toBe(3);
});

it("refuses an adapter that names another model of the hub, unless its base is given", async () => {
  const hub = await startHub(tiny("llama"));
  const folder = editedAdapter("llama", { base_model_name_or_path: "acme/tiny-instruct" });
  const api = await serve(REPO, [...EXACT, "--adapter", `other=${folder}`], {
    env: { ...hub.env, HF_HOME: scratch() },
  });
  await api.process.printed(/other is not being served: .*it is for another base, "acme\/tiny-instruct"/);
  expect(await api.json("/models/load", { model: folder, name: "anyway", base: REPO })).toMatchObject({ status: 200 });
});
