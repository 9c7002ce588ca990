// The request fields that say what form a reply must have.
import { z } from "zod";
import type { TurnRequest } from "../text/assistant.js";
import { shapeOf } from "../text/grammar/schema.js";
import { jsonObject } from "./turn-fields.js";

export const schemaFields = z.object({ schema: jsonObject.nullish(), strict: z.boolean().nullish() });

export function formatOf(
  type: string | undefined,
  { schema, strict }: z.infer<typeof schemaFields>,
  param: string,
): TurnRequest["format"] {
  if (type === undefined || type === "text") return undefined;
  return {
    param,
    shape: shapeOf(type === "json_schema" && schema ? schema : { type: "object" }, strict ?? false, param),
  };
}
