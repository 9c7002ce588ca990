// Follows grammars in this process with no model, and judges the results with a validator that is not ours.
import Ajv from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { compile } from "../../gateway/text/grammar/compile.js";
import { indexTokens, Vocabulary } from "../../gateway/text/grammar/vocabulary.js";
import { tokenTable } from "../../shared/text/token-table.js";
import { fixture, readJson } from "./fixtures.js";

/** Names and schemas, as real libraries and MCP servers emit them. Scripts in tests/reference/ recorded them. */
export const CORPUS = ["python", "javascript"]
  .flatMap((language) => readJson(fixture("schemas", `${language}.json`)))
  .flatMap((source) => Object.entries(source.schemas).map(([name, schema]) => [`${source.package} ${name}`, schema]));

/** Every byte, and tokens that cross the edges of values, characters and escapes. The last one ends a reply. */
export const PIECES = [
  ...Array.from({ length: 256 }, (_, byte) => Buffer.of(byte)),
  ...String.raw`a ab abc the 00 12 -1 .5 e- é 中文 😀 {" ": ", "," ":" "} "] "}, }, ], }] [] {} "" \" \n \u00 \ud83d true null .com :// .v1"`
    .split(" ")
    .map((text) => Buffer.from(text)),
  ...["  ", "\n  ", ' "', '",\n', "<end>"].map((text) => Buffer.from(text)),
  Buffer.of(0xe4, 0xb8),
  Buffer.of(0xad, 0x22),
  Buffer.from("<end>"),
];
const END = PIECES.length - 1;
const vocabulary = new Vocabulary(indexTokens({ ...tokenTable(PIECES), size: PIECES.length, special: new Set([END]) }));
/** Tokens that bring an end nearer are favoured, and escapes are not let crowd out the rest. */
const WEIGHTS = PIECES.map((piece) => {
  const text = piece.toString();
  return /["\]}]|<end>/.test(text) ? 12 : /^[,@:.]$/.test(text) ? 8 : 1;
});

export const shapeOf = (schema) => ({ schema, param: "response_format", owner: "'response_format'" });
export const compiled = (rules) => compile({ ...rules, endTokens: [END] });
export const startOf = (schema) => compiled({ answer: shapeOf(schema) }).start;

export function allowedAt(place) {
  const mask = vocabulary.maskAt(place, [END]) ?? [];
  return [...PIECES.keys()].filter((id) => (mask[id >> 3] >> (id & 7)) & 1);
}

export function after(start, text) {
  return Buffer.from(text).reduce((place, byte) => place?.step(byte), start);
}

export const accepts = (start, text) => after(start, text)?.done ?? false;

/** A reply of random allowed tokens, with how it ended: "stop", "length" or "dead end". */
export function walk(start, random, visit = (_place, _allowed) => {}) {
  const pieces = [];
  const ending = (end) => ({
    end,
    text: new TextDecoder("utf-8", { fatal: end === "stop" }).decode(Buffer.concat(pieces)),
  });
  for (let place = start; pieces.length < 3000; ) {
    const allowed = allowedAt(place);
    visit(place, allowed);
    if (allowed.length === 0) return ending("dead end");
    let left = random() * allowed.reduce((sum, id) => sum + WEIGHTS[id], 0);
    const id = allowed.find((each) => {
      left -= WEIGHTS[each];
      return left < 0;
    });
    if (id === END) return ending("stop");
    pieces.push(PIECES[id]);
    place = vocabulary.after(place, id);
  }
  return ending("length");
}

/** Reads the spellings that are not JavaScript's as their own engines would. */
function regExp(source) {
  const flags = source.startsWith("(?i)") ? "i" : "";
  const plain = source.replace("(?i)", "").replace("(?P<", "(?<").replace(/^\\A/, "^").replace(/\\Z$/, "$");
  try {
    return new RegExp(plain, `${flags}u`);
  } catch {
    return new RegExp(plain, flags);
  }
}

const options = { strict: false, logger: false, validateSchema: false, code: { regExp }, addUsedSchema: false };
const [draft7, draft2020] = [new Ajv(options), new Ajv2020(options)].map((ajv) => {
  // Ajv divides in binary, by which 19.99 is no multiple of 0.01.
  const validate = (step, value) => Number((Math.round(value / step) * step).toPrecision(15)) === value;
  ajv.removeKeyword("multipleOf").addKeyword({ keyword: "multipleOf", type: "number", validate });
  return addFormats(ajv, ["date", "time", "date-time", "duration", "uri", "email", "hostname", "ipv4", "ipv6", "uuid"]);
});

/** Gives what is wrong with a JSON text, or undefined. */
export function judgeOf(schema) {
  const ajv = JSON.stringify(schema).includes('"items":[') ? draft7 : draft2020;
  const validate = ajv.compile({ ...schema, $schema: undefined, $id: "https://example.invalid/schema" });
  return (text) => (validate(JSON.parse(text)) ? undefined : `${ajv.errorsText(validate.errors)}: ${text}`);
}
