// Arguments whose values a model writes as bare text, so that only the tool's schema says what type each has.
import JSON5 from "json5";
import { escaped } from "../../../shared/format.js";
import { isObject } from "../../../shared/is-object.js";
import { type Tool, toolNamed } from "../chat.js";
import { childAt, keysIn } from "../json-pointer.js";
import type { Reading } from "../markers.js";
import type { CallProgress } from "./format.js";
import { jsonValueOf } from "./json-calls.js";

type Schema = Record<string, unknown>;

/** Templates print earlier calls' values as Python does, and models follow them. */
const PYTHON_CONSTANTS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

/** A reader looks for each unwritten key at every token. */
const MAX_WATCHED_KEYS = 256;
const STRING_OR_WORD = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\w+/gs;

export function withJsonConstant(text: string): string {
  return PYTHON_CONSTANTS.get(text) ?? text;
}

/** The schemas, and all that they refer to or combine. */
function branchesOf(schemas: readonly unknown[], root: Schema): Schema[] {
  const branches = new Set(schemas.filter(isObject));
  for (const { $ref, anyOf, oneOf, allOf } of branches) {
    const more = [typeof $ref === "string" && keysIn($ref).reduce<unknown>(childAt, root), anyOf, oneOf, allOf].flat();
    for (const schema of more.filter(isObject)) branches.add(schema);
  }
  return [...branches];
}

function typeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

function listedIn(branches: readonly Schema[]): unknown[] {
  return branches.flatMap((schema) => ("const" in schema ? [schema.const] : (schema.enum ?? [])));
}

function typesIn(branches: readonly Schema[]): unknown[] {
  return [...branches.flatMap(({ type }) => type ?? []), ...listedIn(branches).map(typeOf)];
}

/** The JSON for a value's text. Text that fits none of the schema's types stays a string, for the client to judge. */
function typed(text: string, branches: readonly Schema[]): string {
  const [listed, types] = [listedIn(branches), typesIn(branches)];
  const allows = (value: unknown): boolean =>
    types.length === 0 || types.includes(typeOf(value)) || (Number.isInteger(value) && types.includes("integer"));
  const json = withJsonConstant(text.trim());
  const value = jsonValueOf(json);
  if (value !== undefined && typeof value !== "string" && allows(value) && !listed.includes(text)) return json;
  if (allows("")) return JSON.stringify(text);
  try {
    // Single quotes, trailing commas and Python's constants.
    const loose: unknown = JSON5.parse(json.replace(STRING_OR_WORD, withJsonConstant));
    return JSON.stringify(typeof loose === "object" && allows(loose) ? loose : text);
  } catch {
    return JSON.stringify(text);
  }
}

/** Whether `typed` makes a string of every text that begins like this one. */
function isSurelyString(beginning: string, types: readonly unknown[]): boolean {
  const isTextOrNull = types.includes("string") && types.every((type) => type === "string" || type === "null");
  return isTextOrNull && (!types.includes("null") || beginning.trim().length > "null".length);
}

/** Builds the JSON object of one call. A string is passed on as it is written, and any other value when it is whole. */
export class TypedArguments {
  private readonly root: Schema;
  private readonly objects: readonly Schema[];
  private readonly written = new Set<string>();
  private json = "";

  constructor(
    name: string,
    tools: readonly Tool[],
    private readonly progress: CallProgress,
  ) {
    this.root = toolNamed(tools, name)?.parameters ?? {};
    this.objects = branchesOf([this.root], this.root);
  }

  /** The keys that the tool's schema lists, and the call does not have yet. */
  get unwrittenKeys(): string[] {
    const listed = this.objects.flatMap(({ properties }) => (isObject(properties) ? Object.keys(properties) : []));
    return listed.slice(0, MAX_WATCHED_KEYS).filter((key) => !this.written.has(key));
  }

  /** `readText` returns false if the value is never closed. `isString` is set when the model said so itself. */
  *read(
    key: string,
    readText: (sink: (text: string) => void) => Reading<boolean>,
    isString?: boolean,
  ): Reading<boolean> {
    this.write(`${this.written.size === 0 ? "{" : ", "}${JSON.stringify(key)}: `);
    this.written.add(key);
    const branches = isString === undefined ? this.branchesFor(key) : isString ? [{ type: "string" }] : [];
    const types = typesIn(branches);
    let held: string | undefined = "";
    const isClosed = yield* readText((text) => {
      if (held === undefined) return this.write(escaped(text));
      held += text;
      if (!isSurelyString(held, types)) return;
      this.write(`"${escaped(held)}`);
      held = undefined;
    });
    if (isClosed) this.write(held === undefined ? '"' : typed(held, branches));
    else if (held) this.write(held);
    return isClosed;
  }

  /** Returns the whole object. */
  close(): string {
    this.write(this.written.size === 0 ? "{}" : "}");
    this.progress.close();
    return this.json;
  }

  private branchesFor(key: string): Schema[] {
    const schemas = this.objects.map(
      ({ properties, additionalProperties }) => childAt(properties, key) ?? additionalProperties,
    );
    return branchesOf(schemas, this.root);
  }

  private write(json: string): void {
    this.json += json;
    this.progress.write(json);
  }
}
