import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { FULL, seeded } from "../support/fixtures.js";
import { accepts, after, allowedAt, compiled, judgeOf, PIECES, shapeOf, startOf, walk } from "../support/grammar.js";

const [string, integer, number, boolean] = ["string", "integer", "number", "boolean"].map((type) => ({ type }));
const matching = (pattern, rest = {}) => ({ ...string, pattern, ...rest });
const array = (items, rest = {}) => ({ type: "array", items, ...rest });
const object = (properties, rest = {}) => ({ type: "object", properties, ...rest });
const record = (properties) => object(properties, { required: Object.keys(properties), additionalProperties: false });
const duration = (rest) => object({ hours: integer, minutes: integer }, rest);
const either = [{ required: ["hours"] }, { required: ["minutes"] }];
const kinds = [..."abcdefghijkl"];

/** A schema, values that must be possible to write, and values that must not be. */
const CASES = [
  [{ ...string, format: "uri", minLength: 1, maxLength: 2083 }, ["https://a.example/b?c=d#e"], ["", "a b"]],
  [{ ...string, maxLength: 500 }, ["", "é".repeat(500), "\n😀".repeat(250)], ["a".repeat(501)]],
  [{ ...string, minLength: 2, maxLength: 3 }, ['"\\', "中文😀"], ["😀", "abcd"]],
  [{ ...string, format: "date" }, ["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29", "2024-04-31"]],
  [matching("^\\+?[\\d\\s\\-()]{7,20}$"), ["+1 (555) 010-99", "123\t4567"], ["123456", "1".repeat(21)]],
  [matching("^[^@]+@[^@]+\\.[^@]+$"), ['"é@b.c'], ["a@b", "a@@b.c"]],
  [matching("^[a-z]+$", { minLength: 3 }), ["abc"], ["ab", "abC"]],
  [matching("^(ab)+c?$", { minLength: 4, maxLength: 5 }), ["abab", "ababc"], ["abc", "ababab"]],
  [matching("^[a-z]{2}\\-[0-9]{2}$"), ["ab-12"], ["ab12"]],
  [matching("^[\\w-.]{1,5}$"), ["a-._"], ["a/", "abcdef"]],
  [matching("(?i)^[a-z]{2}$"), ["aB"], ["a1"]],
  [matching("^\\p{Lu}\\P{L}$"), ["É1", "𐐀😀"], ["é1", "AB"]],
  [matching("\\bcat\\b", { maxLength: 5 }), ["cat", "a cat"], ["cats", "dog"]],
  [matching("^(?=.*\\d)(?!.*(.-|00)).{2,4}$"), ["a1", "-10"], ["ab", "1-", "100"]],
  [matching("^(a*)*(b|)+$"), ["", "aab"], ["ba"]],
  [matching("^([ab])x\\1$"), ["axa"], ["axb", "ax"]],
  [matching("^[a-]+(?<!-)$"), ["-a"], ["a-"]],
  [{ ...number, multipleOf: 0.01 }, [19.99, -0.07, 3], [0.001]],
  [{ ...integer, multipleOf: 7, minimum: 90, maximum: 110 }, [91, 105], [84, 100, 112]],
  [{ ...integer, allOf: [{ multipleOf: 1.5 }, { multipleOf: 2 }], maximum: 12 }, [-6, 12], [3, 4, 18]],
  [{ ...number, exclusiveMinimum: 0, exclusiveMaximum: 1 }, [0.5, 1e-6], [0, 1]],
  [{ ...number, minimum: 0 }, [1e-7, 6.02e23, 0.1 + 0.2], [-1e-7]],
  [{ ...integer, not: { enum: [0, 1] }, minimum: 0, maximum: 10 }, [2, 10], [0, 1]],
  [{ type: ["string", "null"], enum: ["a", "ab", 1, null], maxLength: 1 }, ["a", null], ["ab", 1]],
  [array(string, { uniqueItems: true }), [["a", "ab", ""]], [["a", "b", "a"]]],
  [array(matching("^[ab]{2}$"), { uniqueItems: true, minItems: 4 }), [["aa", "bb", "ba", "ab"]], [["aa"]]],
  [array({ enum: [1, 12, "1"] }, { uniqueItems: true }), [[12, 1, "1"]], [[1, 1]]],
  [array({ ...integer, minimum: 1, maximum: 12 }, { uniqueItems: true }), [[1, 12, 10]], [[12, 12]]],
  [array(record({ a: boolean }), { uniqueItems: true }), [[{ a: true }, { a: false }]], [[{ a: true }, { a: true }]]],
  [array(boolean, { minItems: 300, maxItems: 300 }), [Array(300).fill(true)], [Array(299).fill(true)]],
  [array([string, integer]), [["a", 1]], [[1, "a"]]],
  [array([string], { additionalItems: boolean }), [["a", true, false]], [["a", "b"]]],
  [
    array(boolean, { contains: { const: true }, maxContains: 1, maxItems: 3 }),
    [[false, true]],
    [[false], [true, true]],
  ],
  [{ type: "array", allOf: [{ prefixItems: [boolean] }], unevaluatedItems: false }, [[true]], [[true, true]]],
  [object({ from: integer, to: { $ref: "#/properties/from" } }), [{ from: 1, to: 2 }], [{ to: "a" }]],
  [{ $defs: { "a/b c": boolean }, $ref: "#/$defs/a~1b%20c" }, [true], [1]],
  [object({ a: { $anchor: "it", ...boolean }, b: { $ref: "#it" } }), [{ b: true }], [{ b: 1 }]],
  [duration({ anyOf: either }), [{ hours: 1 }, { minutes: 2 }, { hours: 1, minutes: 2 }], [{}, { hours: "1" }]],
  [duration({ oneOf: either }), [{ hours: 1 }, { minutes: 2 }], [{}, { hours: 1, minutes: 2 }]],
  [duration({ dependentRequired: { hours: ["minutes"] } }), [{}, { hours: 1, minutes: 2 }], [{ hours: 1 }]],
  [duration({ minProperties: 1, maxProperties: 1 }), [{ hours: 1 }, { minutes: 2 }], [{}, { hours: 1, minutes: 2 }]],
  [{ oneOf: [object({ a: boolean }), object({ a: { const: true } })] }, [{ a: false }], [{ a: true }, {}]],
  [
    {
      oneOf: [
        { ...integer, multipleOf: 2 },
        { ...integer, multipleOf: 3 },
      ],
    },
    [2, 9],
    [6, 5],
  ],
  [{ allOf: [object({ a: integer }), { properties: { a: { minimum: 5 } }, required: ["a"] }] }, [{ a: 5 }], [{ a: 4 }]],
  [{ not: { type: ["null", "object", "array", "string"] } }, [true, 1.5], [null, "a"]],
  [
    object(
      { kind: { enum: kinds }, size: integer },
      {
        required: ["kind", "size"],
        allOf: kinds.map((kind, size) => ({
          if: { properties: { kind: { const: kind } } },
          // biome-ignore lint/suspicious/noThenProperty: it is JSON Schema's keyword
          then: { properties: { size: { const: size } } },
        })),
      },
    ),
    [{ kind: "l", size: 11 }],
    [{ kind: "l", size: 0 }],
  ],
  [
    object({ a: boolean }, { patternProperties: { "^x-": integer }, additionalProperties: false }),
    [{ a: true, "x-b": 1 }],
    [{ b: 1 }, { "x-b": true }],
  ],
  [
    { type: "object", propertyNames: { enum: ["a", "b"] }, additionalProperties: boolean },
    [{ b: true }],
    [{ c: true }],
  ],
  [
    { allOf: [object({ a: boolean }), object({ b: boolean })], unevaluatedProperties: false },
    [{ b: true }],
    [{ c: 1 }],
  ],
  [object({ never: false, 'k"é': boolean, next: { $ref: "#" } }), [{ next: { 'k"é': true } }], [{ never: 1 }]],
  [{ ...string, nullable: true }, [null, "a"], [1]],
].map(([schema, good, bad]) => [JSON.stringify(schema).slice(0, 150), schema, good, bad]);

describe.each(CASES)("%s", (_, schema, good, bad) => {
  const judge = judgeOf(schema);

  it("takes valid values, and no others", () => {
    const start = startOf(schema);
    for (const text of good.flatMap((value) => [JSON.stringify(value), JSON.stringify(value, null, 2)]))
      expect([text, judge(text), accepts(start, text)]).toEqual([text, undefined, true]);
    for (const text of bad.map((value) => JSON.stringify(value)))
      expect([text, judge(text) !== undefined, accepts(start, text)]).toEqual([text, true, false]);
  });

  it("leads random tokens to valid values", () => {
    const { start, risk } = compiled({ answer: shapeOf(schema) });
    const random = seeded(3);
    const replies = Array.from({ length: FULL ? 300 : 6 }, () => walk(start, random));
    const finished = replies.filter(({ end }) => end === "stop");
    expect(finished.length).toBeGreaterThan(0);
    expect(finished.flatMap(({ text }) => judge(text) ?? [])).toEqual([]);
    if (!risk) expect(replies.filter(({ end }) => end === "dead end")).toEqual([]);
  });
});

it("allows exactly the tokens whose bytes it takes", () => {
  const either = { anyOf: [matching("^[^a]{0,6}$"), { ...string, maxLength: 3 }] };
  const start = startOf(record({ a: either, b: array(string, { uniqueItems: true }), c: number }));
  const random = seeded(5);
  for (let round = 0; round < 5; round++) {
    walk(start, random, (place, allowed) => {
      const taken = [...PIECES.keys()].filter((id) =>
        id === PIECES.length - 1 ? place.done : after(place, PIECES[id]),
      );
      expect(allowed).toEqual(taken);
    });
  }
});

it("counts an escape as the character that it stands for, and refuses broken ones", () => {
  const start = startOf({ ...string, minLength: 1, maxLength: 1 });
  const texts = String.raw`"\u00e9" "\ud83d\ude00" "\/" "\ud83d" "\ude00" "\x"`.split(" ");
  expect(texts.map((text) => accepts(start, text))).toEqual([true, true, true, false, false, false]);
  const overlongOrSurrogate = [[0xc0], [0xe0, 0x80], [0xed, 0xa0], [0xf4, 0x90], [0x0a]];
  for (const bytes of overlongOrSurrogate) expect(after(start, [0x22, ...bytes])).toBeUndefined();
});

it("writes no key twice, and bounds whitespace", () => {
  const start = startOf(object({ a: integer }, { additionalProperties: true }));
  const texts = ['{"a":1,"b":2}', '{"a":1,"a":"x"}', '{"b":1,"b":1}', `{${" ".repeat(100)}}`, "{\n\n}"];
  expect(texts.map((text) => accepts(start, text))).toEqual([true, false, false, false, false]);
});

it("takes a number exactly when it is within its bounds, and never strands one", () => {
  const decimal = fc.tuple(fc.integer({ min: -9999, max: 9999 }), fc.integer({ min: -6, max: 11 }));
  const value = decimal.map(([digits, exponent]) => Number(`${digits}e${exponent}`));
  const property = fc.property(value, value, value, fc.nat(), (a, b, x, seed) => {
    fc.pre(a !== b);
    const [low, high] = [Math.min(a, b), Math.max(a, b)];
    const start = startOf({ ...number, minimum: low, exclusiveMaximum: high });
    for (const each of [low, high, x]) expect(accepts(start, String(each))).toBe(low <= each && each < high);
    const { end, text } = walk(start, seeded(seed));
    expect([text, end, low <= Number(text) && Number(text) < high]).toEqual([text, "stop", true]);
  });
  fc.assert(property, { seed: 1, numRuns: FULL ? 3000 : 60 });
});

it("matches patterns as JavaScript does", () => {
  const { pattern } = fc.letrec((tie) => ({
    atom: fc.oneof(
      { depthSize: "small" },
      fc.constantFrom("a", "b", ".", "[^a]", "\\w", "-"),
      tie("pattern").map((inner) => `(${inner})`),
    ),
    term: fc.oneof(
      { depthSize: "small" },
      fc.tuple(tie("atom"), fc.constantFrom("", "*", "+", "?", "{2}", "{1,2}?")).map((parts) => parts.join("")),
      fc.constantFrom("^", "$", "\\b", "\\B"),
      fc.tuple(fc.constantFrom("(?=", "(?!"), tie("atom")).map(([look, inner]) => `${look}${inner})`),
    ),
    pattern: fc
      .array(fc.array(tie("term"), { maxLength: 3 }), { minLength: 1, maxLength: 2 })
      .map((options) => options.map((terms) => terms.join("")).join("|")),
  }));
  const texts = fc.array(fc.string({ unit: fc.constantFrom(..."ab-é"), maxLength: 5 }), { minLength: 10 });
  const property = fc.property(pattern, texts, (source, all) => {
    const start = startOf({ type: ["string", "null"], pattern: `^(?:${source})$` });
    const expected = all.map((text) => new RegExp(`^(?:${source})$`, "u").test(text));
    expect(all.map((text) => accepts(start, JSON.stringify(text)))).toEqual(expected);
  });
  fc.assert(property, { seed: 1, numRuns: FULL ? 5000 : 150 });
});

it.each([
  [{ type: "NUMBER", minimum: 0, exclusiveMinimum: true, format: null }, "0.5", "0"],
  [object({ a: { ...boolean, required: true } }), '{"a":true}', "{}"],
  [matching("\\A[[:digit:]]{,2}(?i:x)\\_\\z"), '"12X_"', '"123x_"'],
  [matching("^(?i)a\\p{Han}$"), '"A中"', '"Aあ"'],
  [matching("^\\p{Georgian}\\p{Lu}[\\P{Thaana}]$"), '"აBc"', '"aBc"'],
  [matching("^[]a]+$"), '"a]"', '"b"'],
  [matching("^[^]a][^][]$"), '"bc"', '"b["'],
  [matching("^[^]+[a][^]$"), '"]a]"', '"]b]"'],
  [matching("^\\U0001F600[\\U0001F601-\\U{1F602}]$"), '"😀😂"', '"😀😀"'],
  [matching("^[\\000-\\177]\\101(b)\\1$"), '"~Abb"', '"éAbb"'],
  [matching("(?x) ^ a [ #] # one ( or [\n \\  b{2} $ # last"), '"a# bb"', '"a#bb"'],
  [matching("^(?x: a b ) c(?#note)$"), '"ab c"', '"abc"'],
  [matching("(?a)^\\w\\s$"), '"a "', '"a\u00a0"'],
  [matching("^a(?i)b(?-i)c$"), '"aBc"', '"aBC"'],
  [matching("^(a(?i)b|c)d$"), '"Cd"', '"CD"'],
  [object([]), "{}", "[]"],
  [record({ a: [], b: array([]) }), '{"a":1,"b":[2]}', '{"a":1,"b":2}'],
  [matching("^\\d\\d:\\d\\d$", { format: "time" }), '"12:30"', '"12:30:00Z"'],
  [{ $id: "urn:a", items: { $ref: "urn:a#/$defs/b" }, $defs: { b: boolean } }, "[true]", "[1]"],
])("reads the older or foreign spelling %j", (schema, good, bad) => {
  expect([good, bad].map((text) => accepts(startOf(schema), text))).toEqual([true, false]);
});

it("refuses a token that leads only to a value already listed", () => {
  const start = startOf(array(matching("^(ab|cd)$"), { uniqueItems: true }));
  const next = (text) => allowedAt(after(start, text)).map((id) => PIECES[id].toString().trim());
  expect(next('["ab","')).toEqual(["c"]);
  expect(new Set(next('["ab","cd"'))).toEqual(new Set(["", "]"]));
});

it.each([
  [{ type: "nonsense" }, "/type", "Use one of null"],
  [{ $ref: "https://example.invalid/schema" }, "/$ref", "put its target under $defs"],
  [{ $ref: "#/$defs/none" }, "/$ref", "put its target under $defs"],
  [{ allOf: [{ $ref: "#/properties/a" }] }, "", "Put the $ref inside a property"],
  [matching("(a"), "/pattern", "Write it as a JavaScript regular expression"],
  [array([string, "integer"]), "/items/1", "Write an object"],
  [{ maxLength: -1 }, "/maxLength", "Make it a whole number"],
  [record({ b: { ...integer, minimum: 5, maximum: 1 } }), "/properties/b", "Loosen its keywords"],
  [matching("^a{3}$", { maxLength: 2 }), "", "Loosen its keywords"],
  [{ $ref: "#" }, "", "make it optional"],
])("refuses %j with its tool, its path and a cure", (schema, path, cure) => {
  const shape = { schema: record({ a: schema }), param: "tools", owner: "tool 'lamp'" };
  const attempt = () => compiled({ calls: { choices: [{ before: "", shape, after: "" }] } });
  expect(attempt).toThrow(`Invalid schema for tool 'lamp' at #/properties/a${path}: `);
  expect(attempt).toThrow(cure);
});
