import { z } from "zod";
import { invalid } from "../../../errors.js";
import { size } from "../../../model/families/fields.js";
import { positiveFloat, readKeys } from "../keys.js";
import { type Config, type GgufModel, ROPE_TENSORS, withKeys } from "../model.js";
import { layerSizes, whollyRotated } from "./decoder.js";
import { expertsConfig } from "./experts.js";

/** The converter stops a pair from turning by dividing its frequency by 1e30. */
const STILL = 1e20;

/** The share of a global head's pairs that turn. */
function turningShareOf({ ropeFactors }: GgufModel, headDim: number): number {
  const [tensor] = ROPE_TENSORS;
  const factors = ropeFactors[tensor] ?? [];
  const turning = factors.filter((factor) => factor === 1).length;
  if (2 * factors.length === headDim && factors.slice(turning).every((factor) => factor > STILL)) {
    return turning / factors.length;
  }
  throw invalid(
    `tensor "${tensor}" must hold ${headDim / 2} factors: ones, and then 1e30 for the pairs that do not turn`,
  );
}

/** Only the layers that borrow KV may have a wider MLP, and then it is twice as wide. */
function isDoubleWide(widths: readonly number[], borrowers: number, name: string): boolean {
  const isDouble = widths.at(-1) !== widths[0];
  const factorAt = (layer: number): number => (isDouble && layer >= widths.length - borrowers ? 2 : 1);
  if (widths.every((width, layer) => width === widths[0] * factorAt(layer))) return isDouble;
  throw invalid(`${name}.feed_forward_length may differ only by doubling in the layers that share KV`);
}

export function gemma4(model: GgufModel, name: string): Config {
  const k = readKeys(model.metadata, name, {
    feed_forward_length: layerSizes,
    embedding_length_per_layer_input: z.int().min(0).default(0),
    final_logit_softcapping: z.number().min(0).optional(),
    expert_count: z.int().min(0).optional(),
    "attention.head_count_kv": layerSizes,
    "attention.key_length_swa": size,
    "attention.shared_kv_layers": z.int().min(0).default(0),
    "attention.sliding_window": size,
    "attention.sliding_window_pattern": z
      .array(z.boolean())
      .max(1024)
      .refine((pattern) => pattern.at(-1) === false, "a window in the last layer is not supported"),
    "rope.freq_base_swa": positiveFloat.default(10_000),
    "rope.dimension_count_swa": size.optional(),
    "rope.scaling.type": z.literal("none", "a scaled rope is not supported").optional(),
  });
  const [widths, kvHeads] = [k.feed_forward_length, k["attention.head_count_kv"]];
  const [pattern, windowedDim] = [k["attention.sliding_window_pattern"], k["attention.key_length_swa"]];
  if ((k["rope.dimension_count_swa"] ?? windowedDim) !== windowedDim) {
    throw invalid(`${name}.rope.dimension_count_swa must be the size of a head`);
  }
  const ofFirstLayer = { feed_forward_length: widths[0], "attention.head_count_kv": kvHeads[0] };
  const config = whollyRotated(withKeys(model, name, ofFirstLayer), name, "gemma4_text");
  const headsAt = (slides: boolean, layer: number): Config => ({
    head_dim: slides ? windowedDim : config.head_dim,
    num_key_value_heads: kvHeads[layer] ?? kvHeads[0],
  });
  return {
    ...config,
    ...(k.expert_count ? { ...expertsConfig(model, name), enable_moe_block: true } : {}),
    layer_types: pattern.map((slides) => (slides ? "sliding_attention" : "full_attention")),
    sliding_window: k["attention.sliding_window"],
    per_layer_config: { ...pattern.map(headsAt) },
    attention_k_eq_v: !model.tensors.has(`blk.${pattern.indexOf(false)}.attn_v.weight`),
    num_kv_shared_layers: k["attention.shared_kv_layers"],
    use_double_wide_mlp: isDoubleWide(widths, k["attention.shared_kv_layers"], name),
    hidden_size_per_layer_input: k.embedding_length_per_layer_input,
    final_logit_softcapping: k.final_logit_softcapping || undefined,
    rope_scaling: undefined,
    rope_parameters: {
      sliding_attention: { rope_theta: k["rope.freq_base_swa"] },
      full_attention: {
        rope_type: "proportional",
        rope_theta: config.rope_theta,
        partial_rotary_factor: turningShareOf(model, config.head_dim),
      },
    },
  };
}
