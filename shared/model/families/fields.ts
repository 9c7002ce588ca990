// What the families share in reading a config.
import { z } from "zod";
import { invalid, parseAs } from "../../errors.js";
import { quote } from "../../format.js";
import type { Activation } from "../parts/dense.js";

export const size = z
  .int()
  .min(1)
  .max(2 ** 24);
export const layerCount = z.int().min(1).max(1024);

export const extraLayerCount = z.int().min(0).max(16).default(1);

export const activation = z
  .enum(["silu", "swish", "gelu_new", "gelu_pytorch_tanh"])
  .transform((name): Activation => (name.startsWith("gelu") ? "gelu_tanh" : "silu"));

/** For encoders, which use more kinds. */
export const anyActivation = z.union(
  [z.enum(["gelu", "quick_gelu", "relu"]), activation],
  "expected gelu, gelu_new, gelu_pytorch_tanh, quick_gelu, relu or silu",
);

export const tokenId = z.int().min(0);

export function headDimOf(hidden: number, heads: number): number {
  if (hidden % heads !== 0) throw invalid(`config.json is malformed: ${heads} heads cannot share a width of ${hidden}`);
  return hidden / heads;
}

export function readConfig<Shape extends z.ZodRawShape>(config: unknown, shape: Shape): z.infer<z.ZodObject<Shape>> {
  return parseAs(z.object(shape), config, "config.json");
}

/** The config of a model that sees has its text model's inside, and may say for both whether the head is tied. */
export function textConfigOf(config: object): object {
  const c = readConfig(config, {
    text_config: z.looseObject({}).nullish(),
    tie_word_embeddings: z.boolean().nullish(),
  });
  if (!c.text_config) return config;
  const tied = c.tie_word_embeddings ?? c.text_config.tie_word_embeddings;
  return { ...c.text_config, ...(tied !== undefined && { tie_word_embeddings: tied }) };
}

/** Refuses a config that turns on any of `fields`. */
export function refuse(config: object, feature: string, ...fields: string[]): void {
  for (const [field, value] of Object.entries(config)) {
    if (value && fields.includes(field)) {
      throw invalid(`config.json sets ${field} to ${quote(value)}, but ${feature} is not supported`);
    }
  }
}

const layerType = z.enum(["full_attention", "sliding_attention"], "only full and sliding attention are supported");

/** Each layer's window, if it has one. `layer_types` says which do; without it, `slides` does. */
export function windowsOf(config: object, layers: number, slides = (_layer: number) => true): (number | undefined)[] {
  const { sliding_window: tokens, layer_types: types } = readConfig(config, {
    sliding_window: size.nullish(),
    layer_types: z.array(layerType).length(layers).nullish(),
  });
  const isWindowed = (layer: number): boolean => (types ? types[layer] === "sliding_attention" : slides(layer));
  return Array.from({ length: layers }, (_, layer) => (tokens && isWindowed(layer) ? tokens : undefined));
}
