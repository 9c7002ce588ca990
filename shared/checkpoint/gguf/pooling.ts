import { z } from "zod";
import type { Companions } from "../../model/companions.js";
import { MODULES_FILE } from "../../model/sentence-modules.js";
import { readKeys } from "./keys.js";
import type { GgufModel } from "./model.js";

/** By `pooling_type`. */
const POOLING_MODES = [undefined, "mean", "cls", "lasttoken"];
export const RANKING = 4;

/** For a model that embeds, what sentence-transformers would keep beside it. llama.cpp and Ollama normalise every one. */
export function poolingOf({ metadata, tensors }: GgufModel, name: string): Companions {
  const { pooling_type } = readKeys(metadata, name, { pooling_type: z.int().min(0).max(RANKING).default(0) });
  const mode = POOLING_MODES[pooling_type];
  if (!mode || tensors.has("cls.output.weight")) return {};
  return {
    [MODULES_FILE]: ["Transformer", "Pooling", "Normalize"].map((type) => ({ type, path: type })),
    "Pooling/config.json": { pooling_mode: mode },
  };
}
