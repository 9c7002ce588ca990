// A model of random weights tries every way out of a grammar, so it is the hardest test of one.
import { Ajv2020 } from "ajv/dist/2020.js";
import { beforeAll, describe, expect, it } from "vitest";
import { copyOfTiny, FULL, fixture } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const object = (properties, rest = {}) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
  ...rest,
});
/** Favours the characters that close things, so that replies finish. */
const CLOSING = { 1: 4, 92: 4, 60: 4, 11: 2 };
const ask = { messages: [{ role: "user", content: "Hi" }], max_tokens: 300, seed: 1, logit_bias: CLOSING };
const format = (schema, strict = true) => ({
  response_format: { type: "json_schema", json_schema: { name: "r", strict, schema } },
});
const lamp = { type: "function", function: { name: "lamp", parameters: object({ on: { type: "boolean" } }) } };
const dial = {
  type: "function",
  function: { name: "dial", parameters: object({ to: { $ref: "#/$defs/n" } }, { $defs: { n: { enum: [1, 2] } } }) },
};
const roomy = () => copyOfTiny("qwen3", { max_position_embeddings: 2048 });
let api;

beforeAll(async () => {
  api = await serve(roomy(), ["--nodes", 2, "--default-stop", "a"]);
});

it.each([
  [
    "scalars",
    object({ ok: { type: "boolean" }, n: { type: ["integer", "null"] }, x: { type: "number" }, s: { type: "string" } }),
  ],
  [
    "integer bounds",
    object({
      a: { type: "integer", minimum: 17 },
      b: { type: "integer", exclusiveMinimum: -13, exclusiveMaximum: 120 },
      c: { type: "integer", maximum: -250 },
    }),
  ],
  [
    "number bounds",
    object({
      a: { type: "number", minimum: 0, maximum: 1 },
      b: { type: "number", exclusiveMinimum: 2.5 },
      c: { type: "number", minimum: -1.25, maximum: 37.5 },
      d: { type: "number", exclusiveMinimum: 1.7e12 },
    }),
  ],
  [
    "strings",
    object({
      a: { type: "string", minLength: 2, maxLength: 5 },
      b: { type: "string", pattern: "^[A-Z]{2}-\\d{3}$" },
      c: { type: "string", format: "date" },
    }),
  ],
  [
    "choices",
    object({
      a: { enum: ['é\n"', 3, null] },
      b: { const: { k: [1] } },
      c: { anyOf: [{ type: "null" }, object({ d: { type: "boolean" } })] },
    }),
  ],
  [
    "arrays",
    object({
      a: { type: "array", items: { type: "boolean" }, minItems: 2, maxItems: 3 },
      b: { type: "array", prefixItems: [{ type: "null" }, { type: "boolean" }] },
    }),
  ],
  ["recursion", object({ 'k"é': { type: "boolean" }, next: { anyOf: [{ type: "null" }, { $ref: "#" }] } })],
  [
    "optional and unlisted keys",
    { type: "object", properties: { a: { type: "boolean" } }, required: ["b"], additionalProperties: { type: "null" } },
  ],
])("enforces %s", async (_, schema) => {
  const { choices, error } = await api.chat({ ...ask, ...format(schema), n: 24, temperature: 1.5 });
  expect(error?.message).toBeUndefined();
  const finished = choices.filter(({ finish_reason }) => finish_reason === "stop");
  expect(finished.length).toBeGreaterThan(12);
  const validate = new Ajv2020({ strict: false, validateFormats: false }).compile(schema);
  for (const { message } of finished) expect(validate(JSON.parse(message.content)), message.content).toBe(true);
});

it("enforces json_object, and calls a cut-off value length", async () => {
  const body = { ...ask, response_format: { type: "json_object" }, n: 8 };
  const finished = (await api.chat(body)).choices.filter(({ finish_reason }) => finish_reason === "stop");
  expect(finished.length).toBeGreaterThan(0);
  for (const { message } of finished) expect(JSON.parse(message.content)?.constructor).toBe(Object);
  expect((await api.chat({ ...body, max_tokens: 1 })).choices[0].finish_reason).toBe("length");
});

it.each([
  [{ type: "integer", multipleOf: 3 }, "multipleOf"],
  [{ type: "array", uniqueItems: true }, "uniqueItems"],
  [{ not: { type: "null" } }, "not"],
  [{ allOf: [{ type: "string" }, { minLength: 1 }] }, "allOf"],
  [{ type: "string", pattern: "^.+@.+$" }, "pattern"],
  [{ type: "string", maxLength: 1000 }, "maxLength"],
  [{ $ref: "https://example.invalid/schema" }, "$ref"],
])("refuses %j in a strict schema, by name", async (schema, keyword) => {
  const { status, error } = await api.chat({ ...ask, ...format(object({ a: schema })) });
  expect([status, error.param, error.message]).toEqual([400, "response_format", expect.stringContaining(keyword)]);
});

it("fails a reply that breaks a keyword which could only be checked", async () => {
  const { error } = await api.chat({ ...ask, ...format({ type: "boolean", not: {} }, false) });
  expect(error.code).toBe("schema_not_satisfied");
});

it("survives hostile schemas while another request is under its grammar", async () => {
  const nest = (depth) => (depth ? { type: "array", items: nest(depth - 1) } : {});
  const hostile = [
    nest(40),
    { type: "nonsense" },
    { $ref: "#/$defs/none" },
    { $ref: "#" },
    { type: "integer", minimum: 5, maximum: 1 },
    { type: "string", pattern: "((a{999}){999}){999}" },
  ];
  const good = () => api.chat({ ...ask, ...format(object({ ok: { type: "boolean" } })) });
  const bad = Promise.all(hostile.map((schema) => api.chat({ ...ask, max_tokens: 4, ...format(schema) })));
  expect((await good()).choices[0].finish_reason).toBe("stop");
  expect((await bad).map(({ status }) => status).slice(0, 5)).toEqual(Array(5).fill(400));
  expect((await good()).choices[0].finish_reason).toBe("stop");
  expect(api.process.output).not.toMatch(/nonsense|warn/i);
});

it("applies the grammar after the reasoning", async () => {
  const { choices, usage } = await api.chat({
    ...ask,
    ...format({ type: "boolean" }),
    reasoning_effort: "low",
    logit_bias: { 504: 3, 502: 50 },
  });
  expect(choices[0].message).toMatchObject({
    reasoning_content: expect.stringMatching(/./),
    content: expect.stringMatching(/^(true|false)$/),
  });
  expect(usage.completion_tokens_details.reasoning_tokens).toBeLessThan(usage.completion_tokens);
});

const FORMATS = FULL ? ["generic", "hermes", "llama3", "mistral"] : ["generic", "mistral"];

describe.each(FORMATS)("forced tools in the %s format", (template) => {
  it("are called, one or several", async () => {
    const own =
      template === "generic"
        ? api
        : await serve(roomy(), ["--chat-template", fixture("templates", `${template}.jinja`)]);
    const callsFor = async (extra) => {
      const { choices, error } = await own.chat({
        ...ask,
        tools: [lamp, dial],
        max_tokens: 600,
        logit_bias: { 502: 1 },
        ...extra,
      });
      expect(error?.message).toBeUndefined();
      const done = choices.filter(({ finish_reason }) => finish_reason !== "length");
      for (const choice of done)
        expect(choice).toMatchObject({ finish_reason: "tool_calls", message: { content: null } });
      return done.map(({ message }) =>
        message.tool_calls.map((call) => call.function.name + JSON.stringify(JSON.parse(call.function.arguments))),
      );
    };
    const small = { tools: [lamp] };
    expect(await callsFor({ ...small, tool_choice: { type: "function", function: { name: "lamp" } } })).toEqual([
      [expect.stringMatching(/^lamp\{"on":(true|false)\}$/)],
    ]);
    const single = await callsFor({
      ...(template === "generic" && { tools: [dial] }),
      tool_choice: "required",
      parallel_tool_calls: false,
      n: 8,
    });
    expect(single).toEqual(Array(8).fill([expect.stringMatching(/^(lamp\{"on":(true|false)|dial\{"to":[12])\}$/)]));
    const several = await callsFor({ ...small, tool_choice: "required", n: 24 });
    expect(Math.max(...several.map(({ length }) => length))).toBeGreaterThan(1);
    expect(
      (await own.chat({ ...ask, ...small, tool_choice: { type: "function", function: { name: "other" } } })).error
        .param,
    ).toBe("tool_choice");
  });
});
