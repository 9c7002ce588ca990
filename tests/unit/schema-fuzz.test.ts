// Random mixtures of keywords, against Ajv.
import fc from "fast-check";
import { expect, it } from "vitest";
import { readSchema } from "../../gateway/text/grammar/schema-reader.js";
import { satisfies } from "../../gateway/text/grammar/validate.js";
import { FULL, seeded } from "../support/fixtures.js";
import { accepts, compiled, judgeOf, shapeOf, walk } from "../support/grammar.js";

const SCALARS = [null, true, false, 0, 1, 2, -3, 1.5, "", "a", "ab", "b1"];
const VALUES = [...SCALARS, [], [1], [1, 1], ["a", 2], {}, { a: 1 }, { a: "a", b: null }, { c: [] }];
const value = fc.constantFrom(...VALUES);
const small = fc.nat(3);
const key = fc.constantFrom("a", "b", "c");
const keys = fc.uniqueArray(key, { maxLength: 2 });
const type = fc.constantFrom("null", "boolean", "integer", "number", "string", "array", "object");

const mixture = (keywords) =>
  fc
    .array(fc.oneof(...keywords.map((each) => fc.record(each))), { maxLength: 3 })
    .map((parts) => Object.assign({}, ...parts))
    // Ajv lets an empty array pass `contains` when `prefixItems` stands beside it.
    .filter(({ contains, prefixItems }) => !(contains && prefixItems));
const counts = ["Length", "Items", "Properties"].flatMap((what) => [
  { [`min${what}`]: small },
  { [`max${what}`]: small },
]);
const plain = [
  ...counts,
  { type },
  { type: fc.uniqueArray(type, { minLength: 1, maxLength: 3 }) },
  { const: value },
  { enum: fc.uniqueArray(value, { minLength: 1, maxLength: 4 }) },
  { minimum: small },
  { exclusiveMaximum: small },
  { multipleOf: fc.constantFrom(2, 0.5) },
  { pattern: fc.constantFrom("^a", "b", "^[ab]*$") },
  { uniqueItems: fc.constant(true) },
  { required: keys },
  { dependentRequired: fc.dictionary(key, keys) },
];

function schemas(depth) {
  if (depth === 0) return mixture(plain);
  const inner = schemas(depth - 1);
  const some = fc.array(inner, { minLength: 1, maxLength: 3 });
  const orFalse = fc.oneof(inner, fc.constant(false));
  return mixture([
    ...plain.slice(counts.length - 2, counts.length + 2),
    ...["anyOf", "oneOf", "allOf", "prefixItems"].map((keyword) => ({ [keyword]: some })),
    ...["not", "items", "contains", "propertyNames"].map((keyword) => ({ [keyword]: inner })),
    Object.fromEntries(["if", "then", "else"].map((keyword) => [keyword, inner])),
    { properties: fc.dictionary(key, orFalse), required: keys },
    { patternProperties: fc.dictionary(fc.constantFrom("^a", "c"), orFalse) },
    { additionalProperties: orFalse },
  ]);
}

it("agrees with Ajv on values, and writes only those that it passes", () => {
  const property = fc.property(schemas(2), fc.nat(), (schema, seed) => {
    const judge = judgeOf(schema);
    const valid = VALUES.filter((each) => judge(JSON.stringify(each)) === undefined);
    const read = readSchema(shapeOf(schema));
    expect(VALUES.filter((each) => satisfies(each, read))).toEqual(valid);

    // With null beside it, a schema that nothing satisfies is not refused.
    const { start } = compiled({ answer: shapeOf({ anyOf: [{ const: null }, schema] }) });
    const written = VALUES.filter((each) => each !== null && accepts(start, JSON.stringify(each)));
    expect(valid).toEqual(expect.arrayContaining(written));
    const { end, text } = walk(start, seeded(seed));
    if (end === "stop" && text !== "null") expect(judge(text)).toBeUndefined();
  });
  fc.assert(property, { seed: 1, numRuns: FULL ? 1200 : 30 });
});
