// The request fields that say what form a reply must have.
import { z } from "zod";
import type { Format } from "../text/format-prompt.js";
import type { Gbnf } from "../text/grammar/constraint.js";
import type { GenerationFields } from "./fields.js";
import { jsonObject } from "./lists.js";

const MAX_GRAMMAR_CHARACTERS = 2 ** 20;

export const schemaFields = z.object({
  schema: jsonObject.nullish(),
  name: z.string().nullish(),
  description: z.string().nullish(),
  strict: z.boolean().nullish(),
});

/** `strict` changes nothing, since every schema is enforced. */
export function formatOf(
  type: string | undefined,
  { schema, name, description }: z.infer<typeof schemaFields>,
  param: string,
): Format | undefined {
  if (type === undefined || type === "text") return undefined;
  const shape = { schema: (type === "json_schema" && schema) || { type: "object" }, param, owner: `'${param}'` };
  if (type !== "json_schema") return { shape };
  return { shape, about: { name: name ?? undefined, description: description ?? undefined } };
}

/** llama.cpp's field, which its clients send empty when they want none. */
export const grammarField = z.string().max(MAX_GRAMMAR_CHARACTERS).nullish();

export function grammarOf({
  grammar,
  stop,
}: Pick<GenerationFields, "stop"> & { grammar?: string | null }): Gbnf | undefined {
  return grammar?.trim() ? { gbnf: grammar, stop: [stop ?? []].flat().filter((text) => text !== "") } : undefined;
}
