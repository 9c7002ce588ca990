// Field types that the families' config schemas share.
import { z } from "zod";
import { parseAs } from "../../errors.js";
import type { Activation } from "../spec.js";

export const size = z
  .int()
  .min(1)
  .max(2 ** 24);
export const layerCount = z.int().min(1).max(1024);

export const activation = z
  .enum(["silu", "swish", "gelu_new", "gelu_pytorch_tanh"])
  .transform((name): Activation => (name.startsWith("gelu") ? "gelu_tanh" : "silu"));

export function readConfig<Shape extends z.ZodRawShape>(config: unknown, shape: Shape): z.infer<z.ZodObject<Shape>> {
  return parseAs(z.object(shape), config, "config.json");
}
