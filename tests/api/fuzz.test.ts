// Seeded random bodies, built from the fields that the OpenAPI document lists.
import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, expect, it } from "vitest";
import { TRAINING_ROUTES } from "../support/adapters.js";
import { FULL, scratch, tiny } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const schema = { type: "object", properties: { a: { type: "boolean" } } };
const messages = [{ role: "user", content: "Hi" }];
const GOOD = {
  "/v1/completions": { prompt: "Hi", max_tokens: 3 },
  "/v1/chat/completions": { messages, max_tokens: 3 },
  "/v1/responses": { input: "Hi", max_output_tokens: 3 },
  "/v1/messages": { messages, max_tokens: 3 },
  "/v1/messages/count_tokens": { messages },
  "/api/chat": { messages, options: { num_predict: 3 } },
  "/api/generate": { prompt: "Hi", options: { num_predict: 3 } },
  "/api/show": { model: "qwen3" },
  "/tokenize": { prompt: "Hi" },
  "/detokenize": { tokens: [1] },
};
const ADMIN = ["/models/load", "/models/unload"];
/** encoders.test.ts has the models for these. */
const ENCODING = /embed|rerank|tasks/;
const BLOCKS = [
  { type: "tool_use", id: "1", name: "f", input: {} },
  { type: "tool_result", tool_use_id: "1", content: [{ type: "tool_reference", tool_name: "f" }] },
  { type: "thinking", thinking: "", signature: "ringlet1:?" },
];
const junk = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.constantFrom(
    true,
    true,
    false,
    0,
    1,
    2,
    2,
    -1,
    0.5,
    1e308,
    2 ** 53,
    "",
    "\ud800",
    "<|im_end|>",
    "required",
    "low",
    [],
    [[]],
    [[1], [2, 3]],
    ["a", ""],
    { 7: -100 },
    { constructor: 1 },
  ),
  fc.constantFrom(
    { type: "json_object" },
    { type: "json_schema", json_schema: { schema } },
    { format: { type: "json_schema", schema } },
    { include_usage: true },
    { effort: "high" },
  ),
  fc.constantFrom(
    [{ type: "function", name: "f", function: { name: "f", parameters: schema } }],
    { type: "function", name: "f", function: { name: "f" } },
    { messages: 1, range: null, true: 0 },
    [{ name: "f", input_schema: schema, strict: true }],
    [{ type: "namespace", name: "n", tools: [{ type: "custom", name: "f", format: { type: "text" } }] }],
    [{ type: "tool_search_output", tools: [{ type: "tool_search" }, { type: "custom", name: "f" }] }],
    { type: "tool", name: "f" },
    { type: "any" },
    { type: "enabled", budget_tokens: 1, display: "omitted" },
    { num_predict: 2, stop: ["a"], top_k: -1, seed: -1, repeat_last_n: 0 },
    [{ type: "text", text: "x" }],
    "json",
    "5m",
  ),
  fc.array(
    fc.record({
      role: fc.constantFrom("user", "assistant", "tool", "system"),
      content: fc.constantFrom("x", null, [], [{}], ...BLOCKS.map((block) => [block])),
      images: fc.constantFrom(null, null, ["x"]),
      prefix: fc.boolean(),
      tool_calls: fc.constantFrom(null, [{ function: { name: "f", arguments: "{" } }]),
    }),
    { maxLength: 3 },
  ),
);
let api, paths;

beforeAll(async () => {
  api = await serve(tiny("qwen3"), ["--nodes", 2, "--context", 384, "--default-max-tokens", 5, "--pin", "qwen3"], {
    env: { HF_HUB_OFFLINE: "1" },
  });
  ({ paths } = await (await fetch(`${api.url}/openapi.json`)).json());
});

it("documents every route that takes a body, and each other route answers", async () => {
  expect(
    Object.keys(paths)
      .filter((path) => paths[path].post?.requestBody && !ENCODING.test(path))
      .sort(),
  ).toEqual([...Object.keys(GOOD), ...ADMIN, ...TRAINING_ROUTES].sort());
  const { properties, required } = paths["/v1/chat/completions"].post.requestBody.content["application/json"].schema;
  expect([required, JSON.stringify(properties.temperature)]).toEqual([
    ["messages"],
    expect.stringContaining('"maximum":2'),
  ]);
  expect(paths["/tokenizer_info"].get.parameters).toMatchObject([{ name: "model", in: "query" }]);
  expect(Object.keys(paths["/stop"].post.responses)).toEqual(["202", "default"]);
  for (const path of Object.keys(paths).filter((each) => paths[each].get)) {
    expect((await fetch(api.url + path.replace("{id}", "qwen3"))).status, path).toBe(200);
    expect((await api.post(path, "{}")).status).toBe(404);
  }
});

it.each(Object.entries(GOOD))("%s never answers 5xx or keeps a page", async (path, good) => {
  const names = Object.keys(paths[path].post.requestBody.content["application/json"].schema.properties);
  const statuses = new Set();
  // A change that is accepted is kept for a while, so that valid fields pile up and meet.
  let base = good;
  for (const [round, [name, value]] of fc
    .sample(fc.tuple(fc.constantFrom(...names), junk), FULL ? 1000 : 250)
    .entries()) {
    const body = { ...base, [name]: value };
    const response = await api.post(path, body);
    const text = await response.text();
    expect(
      [response.status < 500, /"server_error"|"api_error"|internal error/.test(text)],
      `${JSON.stringify(body)} ${text.slice(0, 200)}`,
    ).toEqual([true, false]);
    statuses.add(response.status);
    if (round % 100 === 0) base = good;
    else if (response.ok && !/^max_|^options|^keep_alive/.test(name)) base = body;
  }
  expect([...statuses]).toEqual(expect.arrayContaining([200, 400]));
  await expect.poll(async () => (await api.topology()).load).toMatchObject({ running: 0, waiting: 0, used_pages: 0 });
});

it.each(TRAINING_ROUTES.filter((path) => !/start|finish/.test(path)))("%s never answers 500", async (path) => {
  const names = Object.keys(paths[path].post.requestBody.content["application/json"].schema.properties);
  const good = {
    run: "",
    records: [{ messages }],
    examples: [{ tokens: [1], targets: [2] }],
    file: "state",
    start: 0,
    data: "",
  };
  const { status, run } = await api.json("/train/start", { name: "fuzz" });
  expect(status).toBe(200);
  good.run = run;
  const statuses = new Set();
  for (const [name, value] of fc.sample(fc.tuple(fc.constantFrom(...names, "record"), junk), 60)) {
    const body = {
      ...good,
      ...(name === "record" ? { records: [{ messages: value }, { text: value }] } : { [name]: value }),
    };
    const response = await api.post(path, body);
    expect(response.status, `${JSON.stringify(body)} ${(await response.text()).slice(0, 200)}`).not.toBe(500);
    statuses.add(response.status);
  }
  expect([...statuses]).toContain(400);
  await api.post("/train/stop", { run: "fuzz" });
});

it.each(ADMIN)("%s never answers 500, and leaves the one model serving", async (path) => {
  const names = Object.keys(paths[path].post.requestBody.content["application/json"].schema.properties);
  // No body can add a model: the hub is off, the folder is missing, and the served model gets no second name.
  const bases = [{ model: "qwen3" }, { model: join(scratch(), "missing") }];
  const statuses = new Set();
  for (const [base, name, value] of fc.sample(
    fc.tuple(fc.constantFrom(...bases), fc.constantFrom(...names, "other"), junk),
    200,
  )) {
    const body = { ...(name === "name" ? bases[1] : base), [name]: value };
    const response = await api.post(path, body);
    const text = await response.text();
    expect(text, JSON.stringify(body)).not.toContain("internal error");
    expect(response.status, `${JSON.stringify(body)} ${text.slice(0, 200)}`).not.toBe(500);
    statuses.add(response.status);
  }
  expect([...statuses]).toContain(400);
  expect((await api.openai.models.list()).data.map(({ id, state }) => [id, state])).toEqual([["qwen3", "ready"]]);
  expect((await api.complete(GOOD["/v1/completions"])).status).toBe(200);
});
