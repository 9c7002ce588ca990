// Loads and unloads that go wrong, or that meet each other, on one gateway.
import { cpSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, expect, it } from "vitest";
import { largeTokenizer } from "../../bench/large-vocabulary.js";
import { QWEN3_0_6B, writeSyntheticModel } from "../../bench/synthetic-model.js";
import { ROOT, readJson, scratch, tiny } from "../support/fixtures.js";
import { REPO, startHub } from "../support/hub.js";
import { checkStream, statesOf, tinyCase } from "../support/models.js";
import { freePort, serve } from "../support/processes.js";

const home = scratch();
const stateDir = join(home, "state");
const late = join(home, "late");
let api, hubPort;

const load = (body) => api.json("/models/load", body);
const unload = (model) => api.json("/models/unload", { model });
const startOwnHub = (intercept) => startHub(tiny("qwen3"), { intercept, port: hubPort });
const remembered = () => readJson(join(stateDir, "models.json")).order;

beforeAll(async () => {
  hubPort = await freePort();
  const env = {
    HF_ENDPOINT: `http://127.0.0.1:${hubPort}`,
    HF_HOME: scratch(),
    NODE_OPTIONS: `--import ${join(ROOT, "tests/support/loop-probe.js")}`,
  };
  const flags = ["--quant", "none", "--kv-tokens", 4096, "--memory", "1G", "--state-dir", "state"];
  api = await serve(tiny("llama"), [late, ...flags], { cwd: home, env });
});
afterEach(() => checkStream(api, tinyCase("llama")));

it("serves a good model beside a broken one, which a load then retries", async () => {
  expect(api.process.output).toMatch(/late is not being served: cannot use model .*no such folder/);
  expect(await statesOf(api)).toEqual(["llama ready", "late failed"]);
  expect(await api.complete({ model: "late", prompt: "Hi" })).toMatchObject({ status: 503 });
  expect(await unload("llama")).toMatchObject({ status: 400, error: { code: "only_model" } });
  expect((await load({ model: "late" })).status).toBe(400);

  cpSync(tiny("qwen2"), late, { recursive: true });
  expect(await load({ model: "late" })).toMatchObject({ status: 200, state: "ready" });
  await checkStream(api, tinyCase("qwen2", "late"));
});

it("makes the next model the default, and brings a listed one back by its name", async () => {
  await unload("llama");
  expect((await api.complete({ prompt: "Hi" })).model).toBe("late");
  await load({ model: "llama" });
  expect(remembered()).toEqual(["late", "llama"]);
  await unload("late");
  expect(remembered()).toEqual(["llama"]);
});

it("shares one load among those who ask at once, and refuses the name to another model", async () => {
  const body = { model: tiny("gpt2"), aliases: ["small"], replicas: 2 };
  const replies = await Promise.all([load(body), load(body), load(body)]);
  expect(replies.map(({ state }) => state)).toEqual(["ready", "ready", "ready"]);
  expect(replies[0].advice).toMatch(/room for 1 of the 2 replicas/);
  for (const other of [
    { model: tiny("phi3"), name: "small" },
    { ...body, quant: "int4" },
    { model: tiny("phi3"), aliases: ["llama"] },
  ])
    expect(await load(other)).toMatchObject({ status: 400, error: { code: "model_conflict" } });
  expect(await statesOf(api)).toEqual(["llama ready", "gpt2 ready"]);
  expect((await unload("small")).id).toBe("gpt2");
});

it("keeps no model that does not fit", async () => {
  const { error } = await load({ model: tiny("qwen3"), kv_tokens: 2 ** 21 });
  expect(error).toMatchObject({ code: "model_does_not_fit", message: expect.stringMatching(/of memory is missing/) });
  expect([await statesOf(api), remembered()]).toEqual([["llama ready"], ["llama"]]);
});

it("keeps no model that the node cannot load", async () => {
  // The header is whole, so the gateway opens it. The hub then refuses the weights.
  await startOwnHub(
    ({ file, start }, { response }) => file.endsWith("safetensors") && start > 0 && response.writeHead(404).end(),
  );
  expect((await load({ model: "acme/tiny" })).error.code).toBe("model_not_loadable");
  expect([await statesOf(api), remembered()]).toEqual([["llama ready"], ["llama"]]);
});

it.each([
  ["opened", "acme/tiny@v1", () => true],
  ["fetched", "acme/tiny", ({ file, start }) => file.endsWith("safetensors") && start > 0],
])("cancels a load by an unload, while the model is being %s", async (_, model, isUnanswered) => {
  const hub = await startOwnHub(isUnanswered);
  const loading = load({ model });
  await expect.poll(() => hub.requests.some(isUnanswered)).toBe(true);
  expect((await api.complete({ model: "acme/tiny", prompt: "Hi" })).status).toBe(503);
  expect((await unload("acme/tiny")).state).toBe("unloaded");
  expect((await loading).error.code).toBe("load_cancelled");
  expect(await statesOf(api)).toEqual(["llama ready"]);
});

it("changes nothing when it cannot write the change down", async () => {
  await load({ model: tiny("gpt2") });
  rmSync(stateDir, { recursive: true });
  writeFileSync(stateDir, "");
  for (const reply of [await load({ model: tiny("phi3") }), await unload("gpt2")])
    expect(reply).toMatchObject({ status: 500, error: { code: "state_not_saved" } });
  expect(await statesOf(api)).toEqual(["llama ready", "gpt2 ready"]);
  rmSync(stateDir);
  await unload("gpt2");
  expect(remembered()).toEqual(["llama"]);
});

it.runIf("threadCpuUsage" in process && process.platform !== "win32")(
  "opens a model with a large vocabulary without holding the event loop",
  async () => {
    const folder = scratch();
    const shape = { num_hidden_layers: 1, hidden_size: 32, intermediate_size: 32, head_dim: 16 };
    await writeSyntheticModel(folder, { ...QWEN3_0_6B, ...shape, num_attention_heads: 2, num_key_value_heads: 1 });
    writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(largeTokenizer()));
    async function longestTurnMs(report) {
      api.process.child.kill("SIGUSR2");
      return Number((await api.process.printed(new RegExp(`probe ${report}: (\\d+) ms`)))[1]);
    }
    await longestTurnMs(1);
    expect(await load({ model: folder, name: "large" })).toMatchObject({ state: "ready" });
    await unload("large");
    expect(await longestTurnMs(2)).toBeLessThan(250);
  },
);

it("lets a caller from elsewhere name no folder, and tells it nothing about them", async () => {
  const hub = await startHub(tiny("qwen3"));
  const options = { cwd: home, env: { ...hub.env, HF_HOME: scratch() } };
  const keyed = await serve(tiny("llama"), ["--api-key", "key"], options);
  const headers = { authorization: "Bearer key", "x-forwarded-for": "192.0.2.1" };
  const answer = async (model) => {
    const response = await keyed.post("/models/load", { model }, { headers });
    return `${response.status} ${await response.text()}`;
  };
  const references = [join(home, "own/model"), "./own/model", "own/model", "own/../own/model", "own"];
  const absent = await Promise.all(references.map(answer));
  expect(absent.map((text) => text.slice(0, 3))).toEqual(["403", "403", "404", "403", "404"]);
  cpSync(tiny("gpt2"), join(home, "own/model"), { recursive: true });
  expect(await Promise.all(references.map(answer))).toEqual(absent);

  cpSync(tiny("gpt2"), join(home, REPO), { recursive: true });
  expect(await answer(REPO)).toMatch(/^200 .*"root":"acme\/tiny"/);
});
