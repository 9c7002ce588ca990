// The costliest values that each request field takes. `share` is the part of a body's limits that a value may use.
import { readFileSync } from "node:fs";
import { fixture } from "../support/fixtures.js";

export const CONTEXT = 131_072;
const PROSE = readFileSync(fixture("opticks.txt"), "utf8").replace(/[^\w ,.]/g, " ");

const many = (count, make) => Array.from({ length: Math.floor(count) }, (_, index) => make(index));
const fill = (text, length) => text.repeat(Math.ceil(length / text.length)).slice(0, length);
const bytes = (share) => Math.floor(4_100_000 * share);
const values = (share) => Math.floor(148_000 * share);
const keyed = (count, value) => Object.fromEntries(many(count, (index) => [`k${index.toString(36)}`, value]));
const user = (content) => ({ role: "user", content });

const texts = {
  "prose that fits": () => fill(PROSE, CONTEXT),
  "special tokens": (share) => fill("<|im_end|>", bytes(share) / 4),
};
const longTexts = {
  ...texts,
  prose: (share) => fill(PROSE, bytes(share)),
  spaces: (share) => fill(" ", bytes(share) / 8),
};
const wrapped = (makers, wrap) =>
  Object.fromEntries(Object.entries(makers).map(([name, make]) => [name, (share) => wrap(make(share))]));

const objects = {
  keys: (share) => keyed(values(share), 0),
  numbers: (share) => ({ list: many(bytes(share) / 2, () => 1) }),
};
const schemas = {
  "many properties": (share) => ({ type: "object", properties: keyed(values(share) / 4, { type: "string" }) }),
  "long strings": () => ({ type: "object", properties: keyed(200, { type: "string", maxLength: 5000 }) }),
  "a long enum": (share) => ({
    type: "object",
    properties: { a: { enum: many(values(share), (index) => `v${index}`) } },
  }),
  "a slow pattern": () => ({ type: "object", properties: { a: { type: "string", pattern: "^(a+)+(\\w*){1,99}b$" } } }),
};
const functions = {
  "most that fit": () =>
    many(512, (index) => ({ name: `f${index}`, parameters: { properties: keyed(2, { type: "string" }) } })),
  "as many as allowed": (share) =>
    many(512, (index) => ({
      name: `f${index}`,
      parameters: { type: "object", properties: keyed(values(share) / 512 / 5, { type: "string" }) },
    })),
  ...wrapped(schemas, (parameters) => [{ name: "f0", parameters, strict: true }]),
};
const notTheType = { "wrong elements": (share) => many(bytes(share) / 3, () => -1) };

/** For a field that is not here, the test derives a value from the OpenAPI document. */
export const EXTREMES = {
  stop: {
    longest: () => many(64, (index) => fill(`${index}ab`, 1024)),
    ...notTheType,
  },
  logit_bias: {
    most: () => Object.fromEntries(many(65_536, (id) => [id, -1])),
    "too many": (share) => Object.fromEntries(many(values(share), (id) => [id, -1])),
    "wrong values": () => Object.fromEntries(many(65_536, (id) => [id, 1000])),
  },
  prompt: {
    ...longTexts,
    "ids that fit": () => many(CONTEXT - 16, (index) => index),
    "most prompts": (share) => many(256, () => many(bytes(share) / 2 / 257, () => 1)),
    "most texts": (share) => many(256, (index) => fill(`${index} ${PROSE}`, bytes(share) / 2048)),
    "too many texts": (share) => many(values(share), (index) => `${index}`),
    "wrong ids in each": (share) => many(256, () => many(bytes(share) / 3 / 257, () => -1)),
    ...notTheType,
  },
  tokens: { most: () => many(2 ** 18, (index) => index % 150_000), ...notTheType },
  messages: {
    ...wrapped(texts, (text) => [user(text)]),
    most: () => many(16_384, (index) => ({ role: index % 2 ? "assistant" : "user", content: "a" })),
    "most parts": (share) =>
      many(values(share) / 5 / 4097, () => user(many(4096, () => ({ type: "text", text: "a" })))),
    "most calls": (share) => [
      user("a"),
      ...many(Math.max(1, values(share) / 10 / 4097), () => ({
        role: "assistant",
        tool_calls: many(4096, (index) => ({ id: `${index}`, function: { name: "f", arguments: "{}" } })),
      })),
    ],
    "large arguments": (share) => [
      user("a"),
      {
        role: "assistant",
        tool_calls: [{ function: { name: "f", arguments: JSON.stringify(keyed(values(share) / 4, 0)) } }],
      },
    ],
    "arguments that take most memory": (share) => [
      user("a"),
      {
        role: "assistant",
        tool_calls: [{ function: { name: "f", arguments: `{"a":[${"{},".repeat(bytes(share) / 3.1)}1]}` } }],
      },
    ],
    "wrong parts in each": (share) => many(bytes(share) / 2 / 4200, () => user(many(4096, () => 1))),
    ...notTheType,
  },
  input: {
    ...texts,
    "most calls": () =>
      many(16_000, (index) => ({ type: "function_call", call_id: `${index}`, name: "f", arguments: "" })),
    ...notTheType,
  },
  instructions: texts,
  tools: {
    ...wrapped(functions, (all) => all.map((each) => ({ type: "function", function: each }))),
    ...notTheType,
  },
  tool_choice: { required: () => "required" },
  response_format: wrapped(schemas, (schema) => ({ type: "json_schema", json_schema: { schema, strict: true } })),
  text: wrapped(schemas, (schema) => ({ format: { type: "json_schema", schema } })),
  grammar: {
    "many rules": () => `root ::= r0\n${many(30_000, (i) => `r${i} ::= "a" r${i + 1} | "b"\n`).join("")}r30000 ::= "c"`,
    ambiguous: () => 'root ::= x\nx ::= [^"] x x | [^"] x | [^"]',
  },
  chat_template_kwargs: objects,
  metadata: objects,
  stream_options: { usage: () => ({ include_usage: true }) },
  reasoning: { most: () => ({ effort: "max" }) },
  unknown_field: { ...objects, "empty objects": (share) => many(bytes(share) / 3, () => ({})) },
};

/** Responses has a function's fields in the tool itself. */
export const RESPONSES_TOOLS = wrapped(functions, (all) => all.map((each) => ({ type: "function", ...each })));

const reference = { type: "tool_reference", tool_name: "f" };
const blocks = (share, block) => many(values(share) / 8 / 4097, () => user(many(4096, () => block)));
const ollamaCalls = many(4096, (index) => ({ function: { name: `f${index}` } }));

/** Whole bodies, for what Anthropic's and Ollama's dialects and Codex's tools read in their own way. */
export const DIALECT_EXTREMES = [
  ["/v1/messages", "most blocks", () => ({ messages: blocks(1, { type: "text", text: "a" }) })],
  ["/v1/messages", "most results", () => ({ messages: blocks(1, { type: "tool_result", tool_use_id: "1" }) })],
  [
    "/v1/messages",
    "references to a large tool",
    () => ({
      messages: blocks(1, reference),
      tools: [{ name: "f", input_schema: {}, description: fill(PROSE, bytes(0.5)), defer_loading: true }],
    }),
  ],
  ["/v1/messages/count_tokens", "prose", () => ({ messages: [user(fill(PROSE, bytes(0.2)))] })],
  [
    "/api/chat",
    "results in the wrong order",
    () => ({
      messages: [
        { role: "assistant", tool_calls: ollamaCalls },
        ...ollamaCalls.toReversed().map((call) => ({ role: "tool", tool_name: call.function.name })),
      ],
    }),
  ],
  [
    "/v1/responses",
    "full namespaces",
    () => ({
      input: "Hi",
      tools: many(50, (at) => ({
        type: "namespace",
        name: `n${at}`,
        tools: many(512, (index) => ({ type: "custom", name: `f${index}` })),
      })),
    }),
  ],
];

/** The largest value that a JSON schema allows, for a field of a plain type. */
export function extremeOf(schema) {
  const { type, maximum, enum: choices } = schema.anyOf?.[0] ?? schema;
  const [first] = [type].flat();
  if (choices) return () => choices.at(-1);
  if (first === "boolean") return () => true;
  if (first === "integer" || first === "number") return () => maximum ?? Number.MAX_SAFE_INTEGER;
  if (first === "string" || first === undefined) return (share) => fill("a", bytes(share));
  throw new Error(`give this field an entry in EXTREMES: ${JSON.stringify(schema)}`);
}
