// Several models on one cluster, with real processes.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, it } from "vitest";
import { FULL, fixture, GPT2, REAL_CACHE, ROOT, readJson, SMOLLM2, scratch, tiny } from "../support/fixtures.js";
import { cardsOf, checkStream, ringsOf, statesOf, tinyCase, whileStreaming } from "../support/models.js";
import { failure, gateway, node, run, serve, stopAll } from "../support/processes.js";
import { longBodies, streamThrough } from "../support/streams.js";

afterEach(stopAll);

describe("one gateway and three nodes", () => {
  const realCase = (model, file?) => {
    const { prompt, greedy, text } = readJson(fixture(file ?? "gpt2.json")).completion;
    return { body: { model, prompt, temperature: 0, max_tokens: greedy.length }, text: file && text };
  };
  const tinyModels = ["llama", "gpt2", "qwen3", "phi3"].map((family) => ({ id: tiny(family), ...tinyCase(family) }));
  const realModels = [
    [SMOLLM2, "smollm2.json"],
    ["distilbert/distilgpt2"],
    [GPT2, "gpt2.json"],
    ["HuggingFaceTB/SmolLM2-360M-Instruct"],
  ].map(([id, file]) => ({ id, ...realCase(id, file) }));

  /** The second model is unloaded, and the fourth loaded. */
  async function serveLoadUnloadAndRestart(models, cacheDir) {
    const [first, second, third, fourth] = models;
    const ready = (...list) => list.map(({ body }) => `${body.model} ready`);
    const flags = [
      "--quant",
      "none",
      "--context",
      256,
      "--kv-tokens",
      2048,
      "--min-nodes",
      3,
      "--state-dir",
      scratch(),
    ];
    async function start(extraEnv = {}) {
      const options = { env: { RINGLET_CACHE_DIR: cacheDir, ...extraEnv } };
      const api = await gateway(first.id, [second.id, third.id, ...flags], options);
      const nodes = ["a", "b", "c"].map((name) => node(api.ring, name, ["--no-prefetch"], options));
      await api.process.printed(/Ready at/);
      return { api, nodes };
    }
    // A model with no reference must go on giving what it first gave.
    const learn = async (model) => (model.text ??= await api.text(model.body));

    const { api, nodes } = await start();
    expect(await statesOf(api)).toEqual(ready(first, second, third));
    await learn(second);
    const epochs = async () =>
      Promise.all([first, third].map(async ({ body }) => (await ringsOf(api, body.model))[0].epoch));
    const before = await epochs();
    await whileStreaming(api, [first, second, third], async () => {
      expect(await run(["load", fourth.id, "--url", api.url])).toMatchObject({ code: 0, stderr: "" });
    });
    await learn(fourth);

    await whileStreaming(api, [first, third, fourth], async () => {
      // With the nodes frozen, this request is still in progress when the unload comes.
      const { model } = second.body;
      for (const { child } of nodes) child.kill("SIGSTOP");
      const last = await api.post("/v1/completions", { ...second.body, stream: true });
      const unloaded = api.json("/models/unload", { model });
      await expect.poll(() => statesOf(api)).toContain(`${model} unloading`);
      expect((await api.complete(second.body)).status).toBe(404);
      for (const { child } of nodes) child.kill("SIGCONT");
      const chunks = [...(await last.text()).matchAll(/^data: (\{.*)$/gm)].map(([, json]) => JSON.parse(json));
      expect(chunks.map(({ choices }) => choices[0].text).join("")).toBe(second.text);
      expect(await unloaded).toEqual({ status: 200, id: model, state: "unloaded" });
    });
    expect(await epochs()).toEqual(before);

    await stopAll();
    const restarted = (await start({ HF_ENDPOINT: "http://127.0.0.1:1" })).api;
    expect(await statesOf(restarted)).toEqual(ready(first, third, fourth));
    await Promise.all([first, third, fourth].map((model) => checkStream(restarted, model)));
  }

  it("serve three models, load a fourth, unload one, and come back with the same", () =>
    serveLoadUnloadAndRestart(tinyModels, scratch()));

  it.runIf(FULL)("do so with real models", { timeout: 1_200_000 }, () =>
    serveLoadUnloadAndRestart(realModels, REAL_CACHE),
  );
});

it("swaps the least recently used model, and never a pinned one", async () => {
  const [pinned, ...others] = ["llama", "mistral", "phi3"];
  const flags = ["--quant", "none", "--context", 256, "--kv-tokens", 2 ** 19];
  const plan = JSON.parse((await run(["plan", tiny(pinned), ...flags, "--memory", "8G", "--json"])).output);
  const forTwo = `${Math.ceil((2.5 * plan.nodes[0].planned_bytes) / 2 ** 20)}M`;
  const api = await serve(tiny(pinned), [...others.map(tiny), ...flags, "--pin", pinned, "--memory", forTwo]);
  expect(await statesOf(api)).toEqual(["llama ready", "mistral ready", "phi3 swapped"]);
  expect(api.process.output).toMatch(/Models:\n +llama +ready\n +mistral +ready\n +phi3 +swapped.*\n\nReady at/);

  await checkStream(api, tinyCase("mistral"));
  await checkStream(api, tinyCase("phi3"));
  expect(await statesOf(api)).toEqual(["llama ready", "mistral swapped", "phi3 ready"]);
  await Promise.all([...others, ...others].map((family) => checkStream(api, tinyCase(family))));
  expect(await api.json("/models/load", { model: "mistral" })).toMatchObject({ state: "ready" });
  expect(await statesOf(api)).toEqual(["llama ready", "mistral ready", "phi3 swapped"]);
});

it("moves a replica's streams to another when its node is killed", async () => {
  const api = await serve(tiny("llama"), ["--quant", "none", "--nodes", 2, "--replicas", 2]);
  expect((await cardsOf(api))[0].replicas).toEqual({ wanted: 2, ready: 2 });
  expect(api.process.output).toMatch(/Serving llama \(replica 2 of 2, .*\n +node-\d +layers 0-3 .*\n(?! )/);
  const bodies = longBodies(200);
  const expected = await Promise.all(bodies.map(api.text));
  const [victim] = api.process.children();
  expect(await streamThrough(api, bodies, () => process.kill(victim, "SIGKILL"))).toEqual(expected);
  await api.process.printed(/node-1: ended/);
  await expect.poll(async () => (await cardsOf(api))[0].replicas.ready).toBe(2);
});

it("names the config file's line, and ends only if the default model is at fault", async () => {
  const path = join(scratch(), "ringlet.yaml");
  const tooLong = `  - model: ${tiny("gpt2")}\n    context: 99999\n`;
  writeFileSync(path, `models:\n${tooLong}`);
  const mistake = `${path}, line 3: context 99999 is more than this model's`;
  expect(await failure(["serve", "--config", path])).toContain(mistake);

  writeFileSync(path, `models:\n${tooLong}  - model: ${tiny("qwen3")}\n  - model: ./missing\n`);
  const api = await gateway(tiny("llama"), ["--config", path, "--context", 1024]);
  expect(api.process.output).toContain(`gpt2 is not being served: ${mistake}`);
  expect(api.process.output).toContain("llama can hold only 512 tokens");
  expect(await cardsOf(api)).toMatchObject([
    { id: "llama", max_model_len: 512 },
    { id: "gpt2", state: "failed", reason: expect.stringContaining(mistake) },
    { id: "qwen3", state: "waiting" },
    { id: "missing", state: "failed", reason: expect.stringContaining("line 5: cannot use model") },
  ]);
  expect(await api.json("/models/load", { model: tiny("phi3") })).toMatchObject({
    status: 503,
    error: { code: "no_nodes" },
  });
});

describe("--state-dir", () => {
  it("stops the start if its file is damaged or its folder cannot be written to", async () => {
    const folder = scratch();
    writeFileSync(join(folder, "models.json"), "{");
    const start = (stateDir) => failure(["gateway", tiny("llama"), "--state-dir", stateDir]);
    expect(await start(folder)).toMatch(/models.json is not valid JSON/);
    expect(readFileSync(join(folder, "models.json"), "utf8")).toBe("{");
    expect(await start(join(ROOT, "package.json/state"))).toMatch(/cannot (read|write) .*ENOTDIR/);
  });

  it("starts although a pinned model has the default's memory, and is not rewritten by a start that fails", async () => {
    const folder = scratch();
    const file = join(folder, "models.json");
    const loaded = [{ model: tiny("gpt2"), pinned: true }];
    const state = { version: 1, listed: [{ name: "llama", model: tiny("llama") }], loaded, order: ["llama", "gpt2"] };
    writeFileSync(file, JSON.stringify(state));
    const api = await serve(tiny("llama"), ["--state-dir", folder, "--memory", "260M"]);
    expect(await statesOf(api)).toEqual(["llama waiting", "gpt2 ready"]);
    const second = ["serve", tiny("qwen3"), "--state-dir", folder, "--port", new URL(api.url).port];
    expect(await failure(second)).toMatch(/already in use/);
    expect(readJson(file)).toEqual(state);
  });

  it("keeps a model that cannot be opened, and brings the first listed one back rather than serve none", async () => {
    const folder = join(scratch(), "state");
    const loaded = [{ model: join(folder, "gone"), quant: "int4" }];
    mkdirSync(folder);
    const state = { version: 1, listed: [{ name: "llama", model: tiny("llama") }], loaded, order: ["gone"] };
    writeFileSync(join(folder, "models.json"), JSON.stringify(state));
    const api = await gateway(tiny("llama"), ["--state-dir", folder]);
    expect(await statesOf(api)).toEqual(["llama waiting", "gone failed"]);
    expect(readJson(join(folder, "models.json"))).toEqual({ ...state, order: ["gone", "llama"] });
  });
});
