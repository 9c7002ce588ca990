import { z } from "zod";
import { STEP_LIMITS } from "../../devices.js";
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Companions } from "../companions.js";
import { gridSideOf, tileTokensOf } from "../parts/tower.js";
import { asEmbedder, poolsSentences, withStatedLength } from "../sentence-modules.js";
import { headShapeOf, type ModelSpec } from "../spec.js";
import { bert, distilbert, roberta } from "./bert.js";
import { clip, siglip } from "./clip.js";
import { readConfig, refuse } from "./fields.js";
import { gemma3, gemma3Text } from "./gemma3.js";
import { gpt2 } from "./gpt2.js";
import { idefics3 } from "./idefics3.js";
import { llama } from "./llama.js";
import { llava } from "./llava.js";
import { mistral } from "./mistral.js";
import { phi3 } from "./phi3.js";
import { qwen2, qwen3 } from "./qwen.js";
import { qwen3Moe } from "./qwen3-moe.js";

/** By config.json's `model_type`. */
const FAMILIES: Record<string, (config: object, companions: Companions) => ModelSpec> = {
  llama: (config) => llama(config),
  mistral,
  qwen2,
  qwen3,
  qwen3_moe: qwen3Moe,
  phi3,
  gemma3,
  gemma3_text: gemma3Text,
  gpt2,
  idefics3,
  smolvlm: idefics3,
  llava,
  bert,
  distilbert,
  roberta,
  "xlm-roberta": roberta,
  clip,
  siglip,
};

/** The backends keep one shape of KV pool for a model, and feed its graph the bounds of one window. */
function checkAttention(spec: ModelSpec): void {
  const { heads, kvHeads, headDim } = headShapeOf(spec);
  if (heads % kvHeads !== 0) {
    throw invalid(`config.json is malformed: ${heads} heads cannot share ${kvHeads} key-value heads`);
  }
  const mixers = spec.blocks.map(({ mixer }) => mixer);
  if (mixers.some((mixer) => mixer.heads !== heads || mixer.kvHeads !== kvHeads || mixer.headDim !== headDim)) {
    throw invalid("layers whose heads differ in number or size are not supported");
  }
  if (new Set(mixers.flatMap(({ window }) => window ?? [])).size > 1) {
    throw invalid("layers whose sliding windows differ in size are not supported");
  }
}

function checkTower({ tower, vocabulary }: ModelSpec): void {
  if (!tower) return;
  const { gathering } = tower.output;
  const side = gathering.kind === "squares" ? gathering.side : 1;
  if (gridSideOf(tower) === 0 || !Number.isInteger(side) || gridSideOf(tower) % side !== 0) {
    throw invalid(`config.json is malformed: ${gridSideOf(tower)} patches cannot be merged in groups of ${side}`);
  }
  const { stepTokens } = STEP_LIMITS.cpu;
  if (tower.placeholders?.mutual && tileTokensOf(tower) > stepTokens) {
    throw invalid(`pictures of more than ${stepTokens} tokens that all see each other are not supported`);
  }
  if ((tower.placeholders?.token ?? 0) >= vocabulary) {
    throw invalid(`config.json is malformed: the picture's token is not among the model's ${vocabulary}`);
  }
}

/** Some embedding models are a decoder's weights, read both ways. Only these fields, or code of their own, say so. */
function checkCausal(config: object): void {
  refuse(config, "a decoder with bidirectional attention", "use_bidirectional_attention");
  readConfig(config, {
    is_causal: z.literal(true, "a decoder with bidirectional attention is not supported").nullish(),
    auto_map: z
      .object({ AutoModel: z.never("an embedding model with code of its own is not supported").optional() })
      .nullish(),
  });
}

/** Throws unless the config is of a family, and in a form, that can be served. */
export function familyOf(config: Record<string, unknown>): (typeof FAMILIES)[string] {
  const type = config.model_type;
  if (typeof type !== "string" || !Object.hasOwn(FAMILIES, type)) {
    throw invalid(
      `model type ${quote(type)} is not supported; these families are: ${Object.keys(FAMILIES).join(", ")}`,
    );
  }
  return FAMILIES[type];
}

export function specOf(config: Record<string, unknown>, companions: Companions = {}): ModelSpec {
  const spec = familyOf(config)(config, companions);
  checkAttention(spec);
  checkTower(spec);
  if (spec.output.kind === "readout" || !poolsSentences(companions)) return withStatedLength(spec, companions);
  checkCausal(config);
  return withStatedLength(asEmbedder(spec, spec.output.norm, companions), companions);
}
