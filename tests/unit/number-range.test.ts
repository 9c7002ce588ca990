import fc from "fast-check";
import { expect, it } from "vitest";
import { expandRanges } from "../../gateway/text/grammar/number-range.js";
import { shapeOf } from "../../gateway/text/grammar/schema.js";

const narrowed = (schema) => shapeOf(schema, true, "p").narrowed;

/** The grammar of a bounded number is regular, so a RegExp can stand in for the engine. */
function allows(bounds, text) {
  const ebnf = expandRanges(`"\\"${narrowed({ type: "number", ...bounds }).const}\\""`);
  return new RegExp(`^${ebnf.replaceAll('"."', "\\.").replace(/[" ]/g, "")}$`).test(text);
}

it.each([
  [{ minimum: 0 }, "1798156800000", true],
  [{ maximum: 0 }, "-8100000000.5", true],
  [{ minimum: 0.07, maximum: 0.07 }, "0.07", true],
  [{ exclusiveMinimum: 0 }, "0", false],
  [{ exclusiveMinimum: 0 }, "0.000001", true],
  // It parses to the bound itself.
  [{ exclusiveMinimum: 1e12 }, "1000000000000.000001", false],
  [{ exclusiveMinimum: 1e12 }, "1000000000000.001", true],
  [{ maximum: 1e300 }, "9007199254740991", true],
])("under %j, %s is allowed: %s", (bounds, text, expected) => {
  expect(allows(bounds, text)).toBe(expected);
});

it("allows a decimal exactly when it lies between the bounds", () => {
  const decimal = fc
    .tuple(fc.integer({ min: -999, max: 999 }), fc.integer({ min: -6, max: 12 }))
    .map(([digits, exponent]) => Number(`${digits}e${exponent}`));
  fc.assert(
    fc.property(decimal, decimal, decimal, (minimum, exclusiveMaximum, other) => {
      fc.pre(minimum < exclusiveMaximum);
      for (const value of [minimum, exclusiveMaximum, other])
        expect(allows({ minimum, exclusiveMaximum }, String(value))).toBe(value >= minimum && value < exclusiveMaximum);
    }),
    { numRuns: 40 },
  );
});

it.each([{ minimum: 1e300 }, { maximum: -1e300 }, { minimum: 1e-7, maximum: 2e-7 }])("refuses %j", (bounds) => {
  expect(() => allows(bounds, "0")).toThrow("no number lies between its bounds");
});

it("keeps every integer between exclusive bounds, whole or not", () => {
  const between = (exclusiveMinimum, exclusiveMaximum) =>
    narrowed({ type: "integer", exclusiveMinimum, exclusiveMaximum });
  expect(between(0.5, 1.5)).toMatchObject({ minimum: 1, maximum: 1 });
  expect(between(-13, 0)).toMatchObject({ minimum: -12, maximum: -1 });
});
