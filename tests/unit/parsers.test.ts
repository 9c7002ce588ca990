import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { GEMMA_THOUGHTS } from "../../gateway/text/reasoning/formats/gemma.js";
import { GRANITE_PHRASES, GRANITE_TAGS } from "../../gateway/text/reasoning/formats/granite.js";
import { callHeader, HARMONY_CHANNELS } from "../../gateway/text/reasoning/formats/harmony.js";
import { THINK } from "../../gateway/text/reasoning/formats/think.js";
import { ReasoningParser } from "../../gateway/text/reasoning/parser.js";
import { DEEPSEEK_V3, DEEPSEEK_V3_1 } from "../../gateway/text/tools/formats/deepseek.js";
import { DSML } from "../../gateway/text/tools/formats/dsml.js";
import { GEMMA } from "../../gateway/text/tools/formats/gemma.js";
import { GLM } from "../../gateway/text/tools/formats/glm.js";
import { GRANITE } from "../../gateway/text/tools/formats/granite.js";
import { HARMONY } from "../../gateway/text/tools/formats/harmony.js";
import { HERMES } from "../../gateway/text/tools/formats/hermes.js";
import { KIMI } from "../../gateway/text/tools/formats/kimi.js";
import { LLAMA3 } from "../../gateway/text/tools/formats/llama3.js";
import { MINIMAX } from "../../gateway/text/tools/formats/minimax.js";
import { MISTRAL } from "../../gateway/text/tools/formats/mistral.js";
import { QWEN_XML } from "../../gateway/text/tools/formats/qwen-xml.js";
import { ToolParser } from "../../gateway/text/tools/parser.js";

/** Checks every cut into two and three pieces, a cut at every character, and random cuts. */
function forEveryCut(text, parse, expected) {
  const at = (cuts) => [0, ...cuts].map((from, index) => text.slice(from, cuts[index]));
  const results = new Set([JSON.stringify(parse([...text]))]);
  for (let a = 0; a <= text.length; a++)
    for (let b = a; b <= text.length; b++) results.add(JSON.stringify(parse(at([a, b]))));
  for (const cuts of fc.sample(fc.array(fc.nat(text.length)), { numRuns: 100, seed: 11 }))
    results.add(JSON.stringify(parse(at(cuts.sort((a, b) => a - b)))));
  expect([...results].map((result) => JSON.parse(result))).toEqual([expected]);
}

const reasoningOf =
  (opened, format = THINK) =>
  (pieces) => {
    const parser = new ReasoningParser(format, { place: opened ? "thought" : "turn" });
    const splits = [...pieces.map((piece) => parser.push(piece)), parser.flush()];
    return ["reasoning", "content"].map((kind) => splits.map((split) => split[kind]).join(""));
  };

const properties = {
  s: { type: "string" },
  n: { type: "integer" },
  b: { type: "boolean" },
  list: { type: "array" },
  maybe: { anyOf: [{ type: "string" }, { type: "null" }] },
  code: { $ref: "#/$defs/Code" },
  loop: { $ref: "#/properties/loop" },
};
const tools = [
  { function: { name: "f", parameters: { properties, $defs: { Code: { enum: ["1", 2] } } } } },
  { function: { name: "g" } },
];
const parameter = (key, value) => `<parameter=${key}>\n${value}\n</parameter>\n`;
const xml = (name, ...parameters) => `<tool_call>\n<function=${name}>\n${parameters.join("")}</function>\n</tool_call>`;

const minimax = (inside) => `<minimax:tool_call>\n<invoke name="f">${inside}</invoke>`;
const dsml = (key, isString, value) =>
  `<｜DSML｜invoke name="f"><｜DSML｜parameter name="${key}" string="${isString}">${value}</｜DSML｜parameter></｜DSML｜invoke>`;
const kimi = (id, json) => `<|tool_call_begin|>${id}<|tool_call_argument_begin|>${json}`;
const message = (header, text) => `<|start|>assistant<|channel|>${header}<|message|>${text}`;

const callsOf = (format, openings, streams) => (pieces) => {
  const parser = new ToolParser(format, tools, { openings, streams });
  const out = [...pieces.flatMap((piece) => parser.push(piece)), ...parser.flush()];
  return [
    out.filter((piece) => typeof piece === "string").join(""),
    ...out.filter((piece) => piece.type === "call").map((call) => call.name + call.arguments),
  ];
};

it("types a bare value by a percent-encoded $ref, and by additionalProperties whatever its key", () => {
  const parameters = {
    properties: { id: { $ref: "#/definitions/Id%3CUser%3E" } },
    additionalProperties: { type: "string" },
    definitions: { "Id<User>": { type: "string" } },
  };
  const parser = new ToolParser(QWEN_XML, [{ function: { name: "f", parameters } }]);
  const pieces = [...parser.push(xml("f", parameter("id", "7"), parameter("constructor", "8"))), ...parser.flush()];
  expect(pieces.at(-1).arguments).toBe('{"id": "7", "constructor": "8"}');
});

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
    "Harmony",
    HARMONY_CHANNELS,
    [
      [`<|channel|>analysis<|message|>a <|b<|end|>${message("final", " c\n")}`, ["a <|b", " c\n"]],
      [`<|channel|>commentary<|message|>a<|end|>${message("final <|constrain|>json", "{}")}`, ["", "a\n\n{}"]],
      ["<|channel|>analysis<|message|>a<|channel|>analysis<|message|>b<|end|><|start|>assis", ["a\n\nb", ""]],
      ["<|channel|>commentary to=assistant<|channel|>final<|message|>a", ["", "a"]],
      ["<|channel|>analysis to=python code<|message|>1+1", ["", `${callHeader("python")}1+1`]],
      ["tomorrow", ["", "tomorrow"]],
    ],
  ],
  [
    "Gemma 4",
    GEMMA_THOUGHTS,
    [
      ["<|channel>thought\na <b\n<channel|>Yes <|c", ["a <b", "Yes <|c"]],
      ["<|channel><|channel>thought\na<channel|>b<|channel>thought\n<channel|><channel|>", ["a", "b"]],
      [" thought", ["", " thought"]],
    ],
  ],
  [
    "Granite 3.3",
    GRANITE_TAGS,
    [
      ["<think>a</think>\n<response>\nb </response> c\n</response>\n", ["a", "b </response> c"]],
      ["<think>a</think>b</response>", ["a", "b</response>"]],
    ],
  ],
  ["Granite 3.2", GRANITE_PHRASES, [["Here is my thought process:\na\n\nHere is my response:\nHere", ["a", "Here"]]]],
])("%s reasoning", (_, format, cases) => {
  it.each(cases)("%j parses alike however it is cut", (text, expected) =>
    forEveryCut(text, reasoningOf(false, format), expected),
  );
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
      ['<tool_call>[{"name": "f"}, {"name": "g", "arguments": null}]</tool_call>', ["", "f{}", "g{}"]],
      ['<tool_call>{"name": "f"}\n<tool_call>{"name": "g"}</tool_', ["", "f{}", "g{}"]],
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
      ['[TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{"a": 1}[TOOL_CALLS]g[CALL_ID]b[ARGS]{}', ["", 'f{"a": 1}', "g{}"]],
      ['[TOOL_CALLS]f[ARGS]{"a": ', ['f{"a": ']],
      ["[TOOL_CALLS]no call", ["no call"]],
      ["[1] is a note", ["[1] is a note"]],
    ],
  ],
  [
    "Qwen3-Coder",
    QWEN_XML,
    [
      [
        `Sure.\n\n${xml("f", parameter("s", "1"), parameter("n", "1"))}\n${xml("g")}`,
        ["Sure.", 'f{"s": "1", "n": 1}', "g{}"],
      ],
      [xml("f", parameter("s", "a</parameter></b>\n</function>x")), ["", 'f{"s": "a</parameter></b>\\n</function>x"}']],
      ["<function=g>\n</function>\n</tool_call>", ["", "g{}"]],
      [xml("f", "<parameter=n>\n1\n"), ["", 'f{"n": 1}']],
      [`<function=f>\n${parameter("n", "1")}</tool_call>`, ["", 'f{"n": 1}']],
      [xml("f", "<parameter=s>\nls\n", parameter("n", "3")), ["", 'f{"s": "ls", "n": 3}']],
      [xml("f", parameter("s", "a\n<parameter=x>")), ["", 'f{"s": "a\\n<parameter=x>"}']],
      [xml("f", '{"s": "</function>"}\n'), ["", 'f{"s": "</function>"}']],
      [`<tool_call>\n<function=f>\n${parameter("n", "1")}`, [`<function=f>\n${parameter("n", "1")}`]],
      [xml("other"), ["<function=other>\n</function>"]],
    ],
  ],
  [
    "GLM",
    GLM,
    [
      ["<tool_call>g</tool_call><tool_call>g\n</tool_call>", ["", "g{}", "g{}"]],
      [
        "<tool_call>f<arg_key>s</arg_key><arg_value>1</arg_value> </arg_value></tool_call>",
        ["", 'f{"s": "1</arg_value> "}'],
      ],
      ["<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value>", ["f<arg_key>n</arg_key><arg_value>1</arg_value>"]],
      ["<tool_call>g", ["g"]],
    ],
  ],
  [
    "MiniMax",
    MINIMAX,
    [
      [minimax('<parameter name="s">\n</invoke></parameter>'), ["", 'f{"s": "\\n</invoke>"}']],
      [`${minimax("")}\n<invoke name="g">`, ['<invoke name="g">', "f{}"]],
      ['Write <invoke name="x"> here', ['Write <invoke name="x"> here']],
    ],
  ],
  [
    "DSML",
    DSML,
    [
      [dsml("n", true, "1"), ["", 'f{"n": "1"}']],
      [dsml("s", false, "1.0"), ["", 'f{"s": 1.0}']],
    ],
  ],
  ["DeepSeek-V3", DEEPSEEK_V3, [["<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{}\n``", ["", "f{}"]]]],
  ["DeepSeek-V3.1", DEEPSEEK_V3_1, [['<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a', ['f{"a']]]],
  [
    "Kimi",
    KIMI,
    [
      [`${kimi(" functions.f:12 ", " {} ")}<|tool_call_end|>`, ["", "f{}"]],
      [`${kimi("g:0", "{}")}<|tool_call_end|>${kimi("f:1", "{")}`, ["f:1{", "g{}"]],
    ],
  ],
  [
    "Gemma 4",
    GEMMA,
    [
      [
        '<|tool_call>call:f{a-b:<|"|>,"<|"|>,c:[{d:1.0},None,[]]}<tool_call|>',
        ["", 'f{"a-b": ",\\"", "c": [{"d": 1.0}, null, []]}'],
      ],
      ['<|tool_call>call:f{ <|"|>a:<|"|>: 12345678901234567890 }', ["", 'f{"a:": 12345678901234567890}']],
      ["<|tool_call>call:f{a:word}<tool_call|>", ["call:f{a:word}"]],
      ['<|tool_call>call:f{a:<|"|>b', ["call:f{a:b"]],
    ],
  ],
  [
    "Granite 3",
    GRANITE,
    [
      ['<|tool_call|>[{"name": "f", "arguments": {}}, {"name": "g"}]', ["", "f{}", "g{}"]],
      ['[{"name": "f", "arguments": {}}]', ["", "f{}"]],
    ],
  ],
  ["Harmony", HARMONY, [[`${callHeader("browser.open")}{}`, ["browser.open: {}"]]]],
])("%s calls", (_, format, cases) => {
  it.each(cases)("%j parses alike however it is cut", (text, expected) => forEveryCut(text, callsOf(format), expected));

  it.each(cases.filter(([, [shown, ...calls]]) => calls.length > 0 && !/[{<]/.test(shown)))(
    "%j gives the same calls when they are streamed",
    (text, expected) => forEveryCut(text, callsOf(format, undefined, true), expected),
  );

  const { opening = "", before: header, after, separator = "", closing = "" } = format.forced;
  const openings = ["f", "g"].map((name) => opening + header(name));

  it("read back a forced call", () => {
    const text = opening + ["f", "g"].map((name) => `${header(name)}{"a": 1.0}${after}`).join(separator) + closing;
    expect(callsOf(format, openings)([...text])).toEqual(["", 'f{"a": 1.0}', 'g{"a": 1.0}']);
  });

  it("leave an answer alone when a grammar has said how calls begin", () => {
    const answer = JSON.stringify({ name: "g", note: format.start });
    forEveryCut(answer, callsOf(format, openings), [answer]);
  });

  it("parse alike by the character and whole, for any mixture of markup", () => {
    const unit = fc.constantFrom(
      format.start,
      format.end ?? ";",
      ...format.markers,
      header("f"),
      after || ",",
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
        for (const parse of [callsOf(format), callsOf(format, undefined, true)])
          expect(parse([...text])).toEqual(parse([text]));
      }),
      { numRuns: 1000, seed: 11 },
    );
  });
});

it.each([
  ['<tool_call>{"name": "f", "arguments": {"a": 1,}}</tool_call>', ["", 'f{"a": 1,}']],
  ['<tool_call>{"name": "f", "arguments": {}</tool_call>', ["", "f{}"]],
  ['<tool_call>[{"name": "f", "arguments": {}}, {"name": "x"}]</tool_call>', ['{"name": "x"}]', "f{}"]],
  ['<tool_call>{"name": "x", "arguments": {"a', ['{"name": "x", "arguments": {"a']],
])("does not take back what it has streamed of %j", (text, expected) => {
  forEveryCut(text, callsOf(HERMES, undefined, true), expected);
});

it.each([
  ["s", "007", '"007"'],
  ["s", "null", '"null"'],
  ["s", '{"a": 1}', '"{\\"a\\": 1}"'],
  ["s", "\n  indented\n", '"\\n  indented\\n"'],
  ["s", "", '""'],
  ["n", "12345678901234567890", "12345678901234567890"],
  ["n", "many", '"many"'],
  ["b", "True", "true"],
  ["b", "false", "false"],
  ["list", '[1, {"a": null}]', '[1, {"a": null}]'],
  ["list", "['a', 'b']", '["a","b"]'],
  ["list", "[{'a': True, 'None': None}]", '[{"a":true,"None":null}]'],
  ["maybe", "None", "null"],
  ["maybe", "None left", '"None left"'],
  ["maybe", "12", '"12"'],
  ["code", "1", '"1"'],
  ["code", "2", "2"],
  ["loop", "2", "2"],
  ["unlisted", "2.5", "2.5"],
  ["unlisted", "word", '"word"'],
])("types Qwen3-Coder's parameter %s, %j, by its schema", (key, text, json) => {
  expect(callsOf(QWEN_XML)([xml("f", parameter(key, text))])).toEqual(["", `f{"${key}": ${json}}`]);
});

// A parser that went over what it holds at each token would not finish these.
describe.each(['a "b" <c> ', "    \n    "])("200,000 tokens of %j", (token) => {
  const tokens = Array(200_000).fill(token);
  const value = `x${tokens.join("")}x`;

  it.each([HERMES, LLAMA3, MISTRAL])("are one argument after $start", (format) => {
    const escaped = tokens.map((each) => JSON.stringify(each).slice(1, -1));
    const pieces = [`${format.forced.before("f")}{"s": "x`, ...escaped, `x"}${format.forced.after}`];
    expect(callsOf(format)(pieces)).toEqual(["", `f{"s": ${JSON.stringify(value)}}`]);
  });

  it("are one parameter, one text or one thought", () => {
    const pieces = ["<function=f><parameter=s>x", ...tokens, "x</parameter></function>"];
    expect(callsOf(QWEN_XML)(pieces)).toEqual(["", `f{"s": ${JSON.stringify(value)}}`]);
    const tagged = ["<tool_call>f<arg_key>s</arg_key><arg_value>x", ...tokens, "x</arg_value></tool_call>"];
    expect(callsOf(GLM)(tagged)).toEqual(["", `f{"s": ${JSON.stringify(value)}}`]);
    expect(callsOf(HERMES)(["x", ...tokens, "x"])).toEqual([value]);
    expect(reasoningOf(true)(["x", ...tokens, "x"])).toEqual([value, ""]);
  });
});
