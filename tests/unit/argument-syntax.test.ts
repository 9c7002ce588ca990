// Random replies under the grammar of an open call, read back by the format's own parser and judged by Ajv.
import { describe, expect, it } from "vitest";
import { ANYTHING } from "../../gateway/text/grammar/matcher.js";
import { DSML } from "../../gateway/text/tools/formats/dsml.js";
import { GEMMA } from "../../gateway/text/tools/formats/gemma.js";
import { GLM } from "../../gateway/text/tools/formats/glm.js";
import { HERMES } from "../../gateway/text/tools/formats/hermes.js";
import { MINIMAX } from "../../gateway/text/tools/formats/minimax.js";
import { QWEN_XML } from "../../gateway/text/tools/formats/qwen-xml.js";
import { ToolParser } from "../../gateway/text/tools/parser.js";
import { FULL, seeded } from "../support/fixtures.js";
import { after, allowedAt, CORPUS, compiled, judgeOf, PIECES, shapeOf } from "../support/grammar.js";

const FORMATS = { HERMES, QWEN_XML, GLM, MINIMAX, DSML, GEMMA };
const EVERY_KIND = {
  type: "object",
  properties: {
    text: { type: "string" },
    short: { type: "string", minLength: 2, maxLength: 4 },
    choice: { enum: ["1", 'a"\n', 2, null] },
    code: { type: "string", pattern: "^[a-c]{2}\\d$" },
    count: { type: "integer", minimum: -3, maximum: 40 },
    either: { type: ["string", "object"], properties: { a: { const: 1 } }, required: ["a"] },
    maybe: { type: ["string", "null"] },
    rows: { type: "array", maxItems: 2, items: { properties: { a: { type: "string" } }, required: ["a"] } },
  },
  required: ["text", "short", "choice", "code", "count", "either", "maybe", "rows"],
};

function startOf(format, schema, written = "") {
  const shape = { ...shapeOf(schema), isArguments: true };
  return compiled({ openCall: { shape, syntax: format.argumentSyntax, written } });
}

/** Writes a format's markup in one go where it fits, since random bytes would never spell it. */
function randomArguments(start, { argumentSyntax: syntax }, random) {
  const markup = [syntax?.afterValue, syntax?.quote, syntax?.closing, '"', "]", "}"].filter(Boolean);
  const pieces = [];
  for (let place = start; place !== ANYTHING && !place.done; ) {
    if (pieces.length > 1500) return undefined;
    const allowed = allowedAt(place).filter((id) => id < PIECES.length - 1);
    expect(allowed, `a dead end after ${Buffer.concat(pieces)}`).not.toEqual([]);
    const fitting = markup.filter((text) => after(place, text));
    const from = fitting.length > 0 && random() < 0.3 ? fitting : allowed.map((id) => PIECES[id]);
    pieces.push(Buffer.from(from[Math.floor(random() * from.length)]));
    place = after(place, pieces.at(-1));
  }
  return Buffer.concat(pieces).toString();
}

describe.each(Object.entries(FORMATS))("%s", (_, format) => {
  const { opening = "", before } = format.forced;
  const head = (opening + before("f")).trimEnd();

  function check(schema, seed) {
    const { start, risk } = startOf(format, schema);
    const written = risk ? undefined : randomArguments(start, format, seeded(seed));
    if (written === undefined) return 0;
    const parser = new ToolParser(format, [{ function: { name: "f", parameters: schema } }], { streams: true });
    const calls = parser.push(head + written).filter(({ type }) => type === "call");
    expect(calls, written).toHaveLength(1);
    expect(judgeOf(schema)(calls[0].arguments), written).toBeUndefined();
    return 1;
  }

  it("gives arguments that satisfy a schema of every kind of value", () => {
    const finished = Array.from({ length: 25 }, (_, seed) => check(EVERY_KIND, seed));
    expect(finished.filter(Boolean).length).toBeGreaterThan(20);
  });

  it("gives arguments that satisfy real tools' schemas", () => {
    const schemas = CORPUS.filter(([, { type }], index) => type === "object" && (FULL || index % 8 === 0));
    const finished = schemas.filter(([, schema], seed) => check(schema, seed));
    expect(finished.length).toBeGreaterThan(schemas.length / 2);
  });

  it("has no way on from a beginning that is wrong", () => {
    expect(allowedAt(startOf(format, EVERY_KIND, "{}").start)).toEqual([]);
  });
});
