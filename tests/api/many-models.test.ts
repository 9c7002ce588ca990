// One gateway with several models, as its HTTP clients see it.
import { beforeAll, describe, expect, it, vi } from "vitest";
import { modelList } from "../../shared/model-view.js";
import { topologyView } from "../../shared/topology-view.js";
import { referenceOf, tiny } from "../support/fixtures.js";
import { metricsOf } from "../support/metrics.js";
import { gateway, node } from "../support/processes.js";

const messages = [{ role: "user", content: "Hi" }];
const GENERATING = {
  "/v1/completions": { prompt: "Hi", max_tokens: 2 },
  "/v1/chat/completions": { messages, max_tokens: 2 },
  "/v1/responses": { input: "Hi", max_output_tokens: 2 },
};
const ROUTES = { ...GENERATING, "/tokenize": { prompt: "Hi" }, "/detokenize": { tokens: [300] } };

const greedy = (family, model?) => {
  const { prompt, greedy: tokens } = referenceOf(family);
  return { model, prompt, temperature: 0, max_tokens: tokens.length, ignore_eos: true };
};
const get = async (api, path) => {
  const response = await fetch(api.url + path);
  return { ...(await response.json()), status: response.status };
};
const states = async (api) =>
  Object.fromEntries((await get(api, "/v1/models")).data.map(({ id, state }) => [id, state]));
const untilStates = (api, wanted) =>
  vi.waitFor(async () => expect(await states(api)).toEqual(wanted), { timeout: 60_000, interval: 50 });

describe("three models on one node", () => {
  const NAME = 'team/"third"';
  let api;
  const logged = () =>
    api.process.output
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));

  beforeAll(async () => {
    api = await gateway(tiny("llama"), [tiny("gpt2"), "--quant", "none", "--no-drafts", "--log-format", "json"]);
    node(api.ring, "only");
    await api.ready(1);
    const defaults = { max_tokens: 7, temperature: 0, frequency_penalty: 1.5 };
    const third = { model: tiny("qwen3"), name: NAME, aliases: ["gpt-4o"], context: 128, quant: null, defaults };
    expect(await api.json("/models/load", third)).toMatchObject({ status: 200, id: NAME, state: "ready" });
    await untilStates(api, { llama: "ready", gpt2: "ready", [NAME]: "ready" });
  });

  it("answers each request with the model that it names, or the default", async () => {
    const asked = [
      ["llama", undefined, "llama"],
      ["gpt2", "gpt2", "gpt2"],
      ["qwen3", NAME, NAME],
      ["qwen3", "gpt-4o", NAME],
    ];
    const replies = await Promise.all(
      asked.map(([family, model]) => api.complete({ ...greedy(family, model), frequency_penalty: 0 })),
    );
    expect(replies.map(({ model, choices }) => [model, choices[0].text])).toEqual(
      asked.map(([family, , name]) => [name, referenceOf(family).greedyText]),
    );
    for (const [path, body] of Object.entries(GENERATING))
      expect(await api.post(path, { ...body, model: "gpt-4o" }).then((reply) => reply.json())).toMatchObject({
        model: NAME,
      });
  });

  it("uses the named model's tokenizer and context", async () => {
    const prompt = "<|im_start|>";
    const [own, other] = await Promise.all(
      ["gpt-4o", "llama"].map((model) => api.json("/tokenize", { model, prompt, add_special_tokens: false })),
    );
    expect([own.count, own.max_model_len, other.count > 1]).toEqual([1, 128, true]);
    expect((await api.json("/detokenize", { model: "llama", tokens: other.tokens })).prompt.trim()).toBe(prompt);
    expect((await api.json("/detokenize", { model: NAME, tokens: own.tokens })).prompt).toBe(prompt);
    expect((await get(api, "/tokenizer_info?model=gpt-4o")).eos_token).toBe("<|im_end|>");
    expect(await get(api, "/tokenizer_info?model=gpt2")).toMatchObject({ chat_template: null });
    expect(await get(api, "/tokenizer_info")).toEqual(await get(api, "/tokenizer_info?model=llama"));
    expect((await get(api, "/tokenizer_info?model=a&model=b")).error.code).toBe("invalid_type");
  });

  it("applies a model's defaults to it alone", async () => {
    const body = { prompt: referenceOf("qwen3").prompt, ignore_eos: true };
    expect((await api.complete({ ...body, model: NAME })).usage.completion_tokens).toBe(7);
    expect((await api.complete({ ...body, model: "llama" })).usage.completion_tokens).toBe(16);
    const long = { ...body, model: NAME, max_tokens: 60 };
    const text = await api.text(long);
    expect(await api.text({ ...long, temperature: 0, frequency_penalty: 1.5 })).toBe(text);
    expect(await api.text({ ...long, frequency_penalty: 0 })).not.toBe(text);
  });

  it("loads nothing for an ordinary request, even one that names a model's folder", async () => {
    for (const [path, body] of Object.entries(ROUTES)) {
      const { status, error } = await api.json(path, { ...body, model: tiny("mistral") });
      expect([status, error.code], path).toEqual([404, "model_not_found"]);
    }
    for (const path of ["/v1/models/typed", "/tokenizer_info?model=typed"])
      expect((await get(api, path)).status).toBe(404);
    expect(Object.keys(await states(api))).toEqual(["llama", "gpt2", NAME]);
  });

  it("lists the models, and a ring for each", async () => {
    const { data } = modelList.parse(await get(api, "/v1/models"));
    expect(data[2]).toMatchObject({ id: NAME, root: "qwen3", aliases: ["gpt-4o"], max_model_len: 128, quant: "none" });
    for (const id of [NAME, "gpt-4o"])
      expect(await api.openai.models.retrieve(id)).toMatchObject({ id: NAME, object: "model", owned_by: "ringlet" });

    const { model, state, rings } = topologyView.parse(await api.topology());
    expect([model, state]).toEqual(["llama", "ready"]);
    expect(rings).toMatchObject(
      data.map(({ id }, index) => ({
        model: id,
        state: "ready",
        nodes: [{ id: "only", layers: { start: 0, end: rings[index].layers } }],
      })),
    );
  });

  it("counts and logs under the served name, and a node's own figures once", async () => {
    const before = await metricsOf(api);
    const headers = { "x-request-id": "by-alias" };
    await api.post("/v1/completions", { model: "gpt-4o", prompt: "Hi", ignore_eos: true }, { headers });
    await api.complete({ model: "typed", prompt: "Hi" });
    await expect.poll(logged).toContainEqual(expect.objectContaining({ request_id: "by-alias", model: NAME }));
    await expect.poll(() => metricsOf(api)).toHaveProperty(['node_resident_memory_bytes{node="only"}']);

    const after = await metricsOf(api);
    const label = `model=${JSON.stringify(NAME)}`;
    const grown = (name: string): number => after[name] - before[name];
    expect(grown(`generated_tokens_total{${label}}`)).toBe(7);
    expect(grown(`requests_total{route="/v1/completions",status="200",error="",${label}}`)).toBe(1);
    expect(grown('generated_tokens_total{model="llama"}')).toBe(0);
    expect(after).toMatchObject({
      nodes: 1,
      'ready{model="gpt2"}': 1,
      'replicas_ready{model="gpt2"}': 1,
      'model_state{model="gpt2",state="ready"}': 1,
      'model_state{model="gpt2",state="swapped"}': 0,
    });
    const names = Object.keys(after);
    expect(names.filter((name) => name.startsWith("node_resident_memory_bytes"))).toHaveLength(1);
    expect(names.filter((name) => name.startsWith("node_planned_memory_bytes"))).toHaveLength(3);
    expect(names.join() + api.process.output).not.toMatch(/typed|gpt-4o/);
  });

  it("streams a load's progress, and keeps no series of a model that was unloaded", async () => {
    const cards = await api.chunks("/models/load", { model: tiny("mistral") });
    expect([cards[0].state, cards.at(-1).state, cards.at(-1).object]).toEqual(["loading", "ready", "model"]);
    expect(await api.text(greedy("mistral", "mistral"))).toBe(referenceOf("mistral").greedyText);
    await expect.poll(() => metricsOf(api)).toHaveProperty(['node_step_seconds_count{model="mistral",node="only"}']);

    const { totals } = await api.topology();
    const generated = Object.entries(await metricsOf(api)).filter(([name]) => name.startsWith("generated_tokens"));
    expect(totals.generated_tokens).toBe(generated.reduce((all, [, tokens]) => all + tokens, 0));

    expect(await api.json("/models/unload", { model: "mistral" })).toEqual({
      status: 200,
      id: "mistral",
      state: "unloaded",
    });
    expect((await api.complete(greedy("mistral", "mistral"))).status).toBe(404);
    await expect.poll(logged).toContainEqual(expect.objectContaining({ route: "/models/unload", model: "mistral" }));
    expect(Object.keys(await metricsOf(api)).filter((name) => name.includes("mistral"))).toEqual([]);
    expect((await api.topology()).totals).toEqual(totals);
  });

  it("ends a streamed load that fails with an error, and keeps nothing of it", async () => {
    const text = await (await api.post("/models/load", { model: tiny("mistral"), context: 1e6, stream: true })).text();
    expect(JSON.parse(text.trim().split("data: ").at(-1)).error.message).toMatch(/1000000 is more than/);
    expect(await states(api)).not.toHaveProperty("mistral");
  });

  it.each([
    ["/models/load", {}, 400, "missing_required_parameter", "model"],
    ["/models/load", { model: "a/b", replica: 2 }, 400, "unknown_parameter", "replica"],
    ["/models/load", { model: "a/b", defaults: { heat: 2 } }, 400, "unknown_parameter", "defaults.heat"],
    ["/models/load", { model: "a/b", quant: "int3" }, 400, "invalid_value", "quant"],
    ["/models/load", { model: "a/b", aliases: Array(200_000).fill(1) }, 413, "body_too_large", null],
    ["/models/unload", { model: null }, 400, "missing_required_parameter", "model"],
    ["/models/unload", { model: "typed" }, 404, "model_not_found", "model"],
  ])("%s names what is wrong with a body (%#)", async (path, body, status, code, param) => {
    expect(await api.json(path, body)).toMatchObject({ status, error: { code, param } });
  });
});

describe("two models that do not fit together", () => {
  let api, holder;

  beforeAll(async () => {
    api = await gateway(tiny("qwen3"), [tiny("qwen2"), "--quant", "none", "--kv-tokens", 2 ** 19]);
    holder = node(api.ring, "only", ["--memory", "1600M"]);
    await untilStates(api, { qwen3: "ready", qwen2: "swapped" });
  });

  it("starts a stream in each dialect before its model is back", async () => {
    // With its node frozen, nothing that waits for the ring can answer.
    holder.child.kill("SIGSTOP");
    const responses = await Promise.all(
      Object.entries(GENERATING).map(([path, body]) => api.post(path, { ...body, model: "qwen2", stream: true })),
    ).finally(() => holder.child.kill("SIGCONT"));
    expect(responses.map(({ headers }) => headers.get("content-type"))).toEqual(Array(3).fill("text/event-stream"));
    for (const response of responses)
      expect(await response.text()).toMatch(/\[DONE\]|response\.(incomplete|completed)/);
  });

  it("is healthy while the default is swapped out, and counts the swap", async () => {
    expect(await api.text(greedy("qwen2", "qwen2"))).toBe(referenceOf("qwen2").greedyText);
    const { state, rings } = await api.topology();
    expect([state, ...rings.map((ring) => ring.state)]).toEqual(["waiting", "swapped", "ready"]);
    expect((await fetch(`${api.url}/health`)).status).toBe(200);
    expect(await metricsOf(api)).toMatchObject({
      'model_swaps_total{model="qwen3"}': 1,
      'model_swaps_total{model="qwen2"}': 0,
      'model_state{model="qwen3",state="swapped"}': 1,
      'replicas_ready{model="qwen3"}': 0,
      'ready{model="qwen3"}': 1,
    });
  });

  it("is not healthy once no model can serve", async () => {
    await holder.stop();
    await expect.poll(async () => (await fetch(`${api.url}/health`)).status, { timeout: 30_000 }).toBe(503);
  });
});
