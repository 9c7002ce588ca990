import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Prompts } from "../../gateway/text/prompts.js";
import { ReasoningParser } from "../../gateway/text/reasoning.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { HERMES, LLAMA3, MISTRAL } from "../../gateway/text/tools/formats.js";
import { ToolParser } from "../../gateway/text/tools/parser.js";
import { fixture, open, readJson, tiny } from "../support/fixtures.js";

/** Checks every cut into two and three pieces, a cut at every character, and random cuts. */
function forEveryCut(text, parse, expected) {
  const at = (cuts) => [0, ...cuts].map((from, index) => text.slice(from, cuts[index]));
  const results = new Set([JSON.stringify(parse([...text]))]);
  for (let a = 0; a <= text.length; a++)
    for (let b = a; b <= text.length; b++) results.add(JSON.stringify(parse(at([a, b]))));
  for (const cuts of fc.sample(fc.array(fc.nat(text.length)), 100))
    results.add(JSON.stringify(parse(at(cuts.sort((a, b) => a - b)))));
  expect([...results].map((result) => JSON.parse(result))).toEqual([expected]);
}

const reasoningOf = (opened) => (pieces) => {
  const parser = new ReasoningParser(opened);
  const splits = [...pieces.map((piece) => parser.push(piece)), parser.flush()];
  return ["reasoning", "content"].map((kind) => splits.map((split) => split[kind]).join(""));
};

const callsOf = (format) => (pieces) => {
  const parser = new ToolParser(format, ["f", "g"]);
  const out = [...pieces.flatMap((piece) => parser.push(piece)), ...parser.flush()];
  return [
    out.filter((piece) => typeof piece === "string").join(""),
    ...out.filter((piece) => piece.name).map((call) => call.name + call.arguments),
  ];
};

it.each([
  [false, "\n<think>\na < b </thin\n</think>\n\nYes <think> ", ["a < b </thin", "Yes <think> "]],
  [false, " <thing> no", ["", " <thing> no"]],
  [false, "<think>\n\n</think>\n\nHi", ["", "Hi"]],
  [false, "<thi", ["", "<thi"]],
  [true, "still going </th", ["still going </th", ""]],
  [true, "\nok\n</think>{}", ["ok", "{}"]],
])("reasoning (opened: %s) %j parses alike however it is cut", (opened, text, expected) => {
  forEveryCut(text, reasoningOf(opened), expected);
});

describe.each([
  [
    "Hermes",
    HERMES,
    [
      [
        'Sure.\n<tool_call>\n{"name": "f", "arguments": {"a": 12345678901234567890}}\n</tool_call>\n<tool_call>{"name":"g"}</tool_call>\n',
        ["Sure.", 'f{"a": 12345678901234567890}', "g{}"],
      ],
      [
        '<tool_call>{"arguments": {"s": "</tool_call>\\"}"}, "name": "f"}</tool_call>',
        ["", 'f{"s": "</tool_call>\\"}"}'],
      ],
      ['<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}', ["", 'f{"a": 1}']],
      ['<tool_call>{"name": "other", "arguments": {}}</tool_call>', ['{"name": "other", "arguments": {}}']],
      ["<tool_call>\noops\n</tool_call> then", ["oops then"]],
      ['<tool_call>{"name": "f", "argu', ['{"name": "f", "argu']],
      ['<tool_call>{"name": "f"</tool_call>', ['{"name": "f"']],
      [" a <tool> b \n", [" a <tool> b \n"]],
    ],
  ],
  [
    "Llama 3",
    LLAMA3,
    [
      ['{"name": "f", "parameters": {"a": [1, {}]}}; {"name": "g", "parameters": {}}', ["", 'f{"a": [1, {}]}', "g{}"]],
      ['<|python_tag|>{"type": "function", "name": "f", "parameters": {}}', ["", "f{}"]],
      ['{"answer": 1} is JSON', ['{"answer": 1} is JSON']],
      ['Use {"name": "f"}', ['Use {"name": "f"}']],
    ],
  ],
  [
    "Mistral",
    MISTRAL,
    [
      [
        '[TOOL_CALLS] [{"name": "f", "arguments": {"a": "]"}}, {"name": "g", "arguments": {}}]',
        ["", 'f{"a": "]"}', "g{}"],
      ],
      ['Ok.[TOOL_CALLS]f[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}', ["Ok.", 'f{"a": 1}', "g{}"]],
      ["[1] is a note", ["[1] is a note"]],
    ],
  ],
])("%s calls", (_, format, cases) => {
  it.each(cases)("%j parses alike however it is cut", (text, expected) => forEveryCut(text, callsOf(format), expected));

  it("parse alike by the character and whole, for any mixture of markup", () => {
    const unit = fc.constantFrom(
      format.start,
      format.end ?? ";",
      '{"name": "f"}',
      "{",
      "}",
      "[",
      "]",
      '"',
      "\\",
      " ",
      "x",
      "<",
    );
    fc.assert(
      fc.property(fc.string({ unit, maxLength: 8 }), (text) => {
        expect(callsOf(format)([...text])).toEqual(callsOf(format)([text]));
      }),
      { numRuns: 3000 },
    );
  });
});

const folder = process.env.RINGLET_TEST_TEMPLATES ?? fixture("templates");
const reference = readJson(`${folder}/reference.json`);

it.each(Object.entries(reference.ids))(
  "renders tools, calls and results with %s as transformers does",
  async (file, ids) => {
    const model = textModelOf(await open(tiny("qwen3")), 4096, readFileSync(`${folder}/${file}`, "utf8"));
    const messages = reference.messages.map(({ role, content, tool_calls, tool_call_id }) => ({
      role,
      content,
      callId: tool_call_id,
      calls: tool_calls?.map(({ id, function: call }) => ({
        id,
        name: call.name,
        arguments: JSON.stringify(call.arguments),
      })),
    }));
    const rendered = await new Prompts(model).chat(
      { messages, tools: reference.tools, continueLast: false, thinking: false },
      1,
    );
    const text = (tokens) => Buffer.concat(tokens.map((id) => model.tokenizer.bytesOf(id))).toString();
    expect(text(rendered.ids)).toBe(text(ids));
    expect(rendered.ids).toEqual(ids);
  },
);
