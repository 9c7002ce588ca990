// Qwen3-Coder's calls: <function=NAME><parameter=KEY>VALUE</parameter></function>. Only the schema says what type a value has.
import JSON5 from "json5";
import type { Tool } from "../chat.js";
import type { Reader, Reading } from "../markers.js";
import { isObject, jsonValueOf, readJson, readJsonCalls, readName, type Written } from "./json-calls.js";

type Schema = Record<string, unknown>;

export const FUNCTION_START = "<function=";
const FUNCTION_END = "</function>";
const PARAMETER_END = "</parameter>";

/** The template prints earlier calls' values as Python does, and the model follows it. */
const PYTHON_CONSTANTS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

function resolve(pointer: string, root: Schema): unknown {
  const steps = pointer.split("/").slice(1);
  return steps.reduce<unknown>((value, step) => Object(value)[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** The schemas, and all that they refer to or combine. */
function branchesOf(schemas: readonly unknown[], root: Schema): Schema[] {
  const branches = new Set(schemas.filter(isObject));
  for (const { $ref, anyOf, oneOf, allOf } of branches) {
    const more = [typeof $ref === "string" && resolve($ref, root), anyOf, oneOf, allOf].flat();
    for (const schema of more.filter(isObject)) branches.add(schema);
  }
  return [...branches];
}

function typeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

/** The JSON for a value's text. Text that fits none of the schema's types stays a string, for the client to judge. */
function typed(text: string, branches: readonly Schema[]): string {
  const listed = branches.flatMap((schema) => ("const" in schema ? [schema.const] : (schema.enum ?? [])));
  const types = [...branches.flatMap(({ type }) => type ?? []), ...listed.map(typeOf)];
  const allows = (value: unknown): boolean =>
    types.length === 0 || types.includes(typeOf(value)) || (Number.isInteger(value) && types.includes("integer"));
  const json = PYTHON_CONSTANTS.get(text.trim()) ?? text.trim();
  const value = jsonValueOf(json);
  if (value !== undefined && typeof value !== "string" && allows(value) && !listed.includes(text)) return json;
  if (allows("")) return JSON.stringify(text);
  try {
    // Single quotes and trailing commas.
    const loose: unknown = JSON5.parse(json);
    return JSON.stringify(typeof loose === "object" && allows(loose) ? loose : text);
  } catch {
    return JSON.stringify(text);
  }
}

function argumentsOf(body: string, root: Schema): string | undefined {
  const objects = branchesOf([root], root);
  const members = new Map<string, string>();
  // A closing tag that no parameter follows is part of a value.
  for (const part of body.split(/<\/parameter>(?:\s*(?=<parameter=)|$)/).filter(Boolean)) {
    const [tag, key] = /^<parameter=([^>\n]+)>\n?/.exec(part) ?? [];
    if (tag === undefined) return undefined;
    const schemas = objects.map(
      ({ properties, additionalProperties }) => Object(properties)[key] ?? additionalProperties,
    );
    members.set(key, typed(part.slice(tag.length).replace(/\n$/, ""), branchesOf(schemas, root)));
  }
  return `{${[...members].map(([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}`;
}

/** Reads the parameters, and says whether the function's closing tag came. That tag may be part of a value too. */
function* readParameters(input: Reader): Reading<{ body: string; closed: boolean }> {
  let body = "";
  for (;;) {
    let part = "";
    yield* input.until([FUNCTION_END], (text) => (part += text));
    const complete = part.trimEnd().endsWith(PARAMETER_END) || (body === "" && part === "");
    body += part;
    if (!(yield* input.skip(FUNCTION_END))) return { body, closed: false };
    if (complete || (yield* input.sees("\n</tool_call>"))) return { body, closed: true };
    body += FUNCTION_END;
  }
}

export function* readXmlCall(input: Reader, tools: readonly Tool[]): Reading<Written> {
  if (!(yield* input.skip(FUNCTION_START))) return yield* readJsonCalls(input);
  const name = yield* readName(input);
  if (!(yield* input.skip(">"))) return { text: FUNCTION_START + name };
  const opening = `${FUNCTION_START}${name}>${yield* input.space()}`;
  // A forced call has JSON here, which its grammar can hold to the whole schema.
  const json = (yield* input.sees("{")) ? yield* readJson(input) : undefined;
  const gap = yield* input.space();
  const { body, closed } = yield* readParameters(input);
  const text = opening + (json ?? "") + gap + body + (closed ? FUNCTION_END : "");
  const { parameters = {} } = tools.find((tool) => tool.function.name === name)?.function ?? {};
  const written = closed ? (json ?? argumentsOf(body.trimEnd(), parameters)) : undefined;
  return { text, calls: written === undefined ? undefined : [{ name, arguments: written }] };
}
