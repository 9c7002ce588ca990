import { z } from "zod";
import { STEP_LIMITS } from "../../devices.js";
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Companions } from "../companions.js";
import { attentionsIn } from "../parts/block.js";
import { gridSideOf, tileTokensOf } from "../parts/tower.js";
import { asEmbedder, poolsSentences, withStatedLength } from "../sentence-modules.js";
import type { ModelSpec } from "../spec.js";
import { bert, distilbert, roberta } from "./bert.js";
import { clip, siglip } from "./clip.js";
import { deepseekV3, glm4MoeLite, kimiK25 } from "./deepseek-v3.js";
import { readConfig, refuse } from "./fields.js";
import { gemma3, gemma3Text } from "./gemma3.js";
import { gemma4, gemma4Unified } from "./gemma4.js";
import { glm4Moe } from "./glm4-moe.js";
import { gptOss } from "./gpt-oss.js";
import { gpt2 } from "./gpt2.js";
import { denseGranite4, granite } from "./granite.js";
import { idefics3 } from "./idefics3.js";
import { llama } from "./llama.js";
import { llava } from "./llava.js";
import { minimaxM2 } from "./minimax-m2.js";
import { mistral } from "./mistral.js";
import { mixtral } from "./mixtral.js";
import { phi3 } from "./phi3.js";
import { qwen2, qwen3 } from "./qwen.js";
import { qwen35, qwen35Moe } from "./qwen3-5.js";
import { qwen3Moe } from "./qwen3-moe.js";
import { smollm3 } from "./smollm3.js";

/** By config.json's `model_type`. */
const FAMILIES: Record<string, (config: object, companions: Companions) => ModelSpec> = {
  llama: (config) => llama(config),
  mistral,
  qwen2,
  qwen3,
  qwen3_moe: qwen3Moe,
  qwen3_5: qwen35,
  qwen3_5_text: qwen35,
  qwen3_5_moe: qwen35Moe,
  qwen3_5_moe_text: qwen35Moe,
  gpt_oss: gptOss,
  gemma4,
  gemma4_text: gemma4,
  gemma4_unified: gemma4Unified,
  gemma4_unified_text: gemma4Unified,
  glm4_moe: glm4Moe,
  glm4_moe_lite: glm4MoeLite,
  minimax_m2: minimaxM2,
  deepseek_v3: (config) => deepseekV3(config),
  kimi_k2: (config) => deepseekV3(config),
  kimi_k25: kimiK25,
  mixtral,
  granite,
  granitemoehybrid: denseGranite4,
  smollm3,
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

function checkAttention({ blocks }: ModelSpec): void {
  for (const { heads, kvHeads } of attentionsIn(blocks)) {
    if (heads % kvHeads === 0) continue;
    throw invalid(`config.json is malformed: ${heads} heads cannot share ${kvHeads} key-value heads`);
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
