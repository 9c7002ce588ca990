// Arguments whose values a model writes as bare text, so that only the tool's schema says what type each has.
import JSON5 from "json5";
import type { Tool } from "../chat.js";
import { isObject, jsonValueOf } from "./json-calls.js";

type Schema = Record<string, unknown>;

export interface Parameter {
  readonly key: string;
  readonly text: string;
  /** Set when the model said so itself. */
  readonly isString?: boolean;
}

/** Templates print earlier calls' values as Python does, and models follow them. */
const PYTHON_CONSTANTS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

export function withJsonConstant(text: string): string {
  return PYTHON_CONSTANTS.get(text) ?? text;
}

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
  const json = withJsonConstant(text.trim());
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

/** The JSON object of a call to the tool `name`. */
export function typedArguments(parameters: readonly Parameter[], name: string, tools: readonly Tool[]): string {
  const root = tools.find((tool) => tool.function.name === name)?.function.parameters ?? {};
  const objects = branchesOf([root], root);
  function jsonFor({ key, text, isString }: Parameter): string {
    if (isString !== undefined) return isString ? JSON.stringify(text) : typed(text, []);
    const schemas = objects.map(
      ({ properties, additionalProperties }) => Object(properties)[key] ?? additionalProperties,
    );
    return typed(text, branchesOf(schemas, root));
  }
  const members = new Map(parameters.map((parameter) => [parameter.key, jsonFor(parameter)]));
  return `{${[...members].map(([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}`;
}
