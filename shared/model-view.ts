// The bodies of /v1/models and /models/*, which the gateway writes and the page, the library and the commands read.
import { z } from "zod";
import { ringState } from "./topology-view.js";

const setting = z.number().optional();

/** Besides a ring's states: `failed` could not be opened, and `unloading` is finishing its last requests. */
export const modelState = z.enum([...ringState.options, "failed", "unloading"]);
export type ModelState = z.infer<typeof modelState>;

const download = z.object({ done_bytes: z.number(), total_bytes: z.number() });

/** What is optional is missing until the model has been opened, or from an older gateway. */
export const modelCard = z.object({
  id: z.string(),
  /** The model's own name, where `id` may be one that the user gave it. */
  root: z.string().optional(),
  /** For an adapter, the id of its base. */
  parent: z.string().optional(),
  aliases: z.array(z.string()).default([]),
  state: modelState.default("ready"),
  /** Why it is not ready. */
  reason: z.string().optional(),
  download: download.optional(),
  quant: z.string().optional(),
  /** What the checkpoint itself is quantised as, such as Q4_K_M. */
  quantisation: z.string().optional(),
  max_model_len: z.number().optional(),
  /** What it can do: completion, vision, embedding, rerank, or a task's name. */
  capabilities: z.array(z.string()).optional(),
  /** Whether it has a chat template. */
  chat: z.boolean().optional(),
  /** Whether it is never swapped out. */
  pinned: z.boolean().default(false),
  replicas: z.object({ wanted: z.union([z.number(), z.literal("auto")]), ready: z.number() }).optional(),
  /** Says so when more replicas would be faster. */
  advice: z.string().optional(),
  recommended_sampling: z
    .object({ temperature: setting, top_p: setting, top_k: setting, min_p: setting, repetition_penalty: setting })
    .default({}),
});
export type ModelCard = z.infer<typeof modelCard>;

/** The default model comes first. */
export const modelList = z.object({ data: z.array(modelCard).min(1) });

/** A model that keeps its file's numbers goes by the file's name for them. */
export function quantOf({ quant, quantisation }: Pick<ModelCard, "quant" | "quantisation">): string | undefined {
  return quant === "auto" ? quantisation : quant;
}
