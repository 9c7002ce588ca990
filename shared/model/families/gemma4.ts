import { z } from "zod";
import { invalid } from "../../errors.js";
import type { Attention } from "../parts/attention.js";
import type { Block, FeedForward } from "../parts/block.js";
import type { Dense } from "../parts/dense.js";
import { LAYER_INPUTS, type LayerInput } from "../parts/layer-input.js";
import type { Norm } from "../parts/norm.js";
import { ropeOf, ropeParameters } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks, ignoring } from "./amend.js";
import { readConfig, size, textConfigOf, windowsOf } from "./fields.js";
import { llama } from "./llama.js";
import { expertCount, expertsOf, gatedMlp } from "./routed.js";

const DEFAULTS = {
  vocab_size: 262_144,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
  sliding_window: 512,
  tie_word_embeddings: true,
  rope_parameters: {
    sliding_attention: { rope_type: "default", rope_theta: 10_000 },
    full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1_000_000 },
  },
};

const UNIFIED_DEFAULTS = { max_position_embeddings: 262_144, sliding_window: 1024, hidden_size_per_layer_input: 0 };

const TOWERS = ["vision_tower", "vision_embedder", "audio_tower", "embed_vision", "embed_audio"];

const heads = z.strictObject({ head_dim: size.optional(), num_key_value_heads: size.optional() });
const FIELDS = {
  num_key_value_heads: size,
  head_dim: size,
  intermediate_size: size,
  global_head_dim: size.default(512),
  num_global_key_value_heads: size.nullish(),
  // Later releases of transformers save the last two as this.
  per_layer_config: z.record(z.string(), heads).nullish(),
  attention_k_eq_v: z.boolean().default(false),
  num_kv_shared_layers: z.int().min(0).default(0),
  use_double_wide_mlp: z.boolean().default(false),
  hidden_size_per_layer_input: z.int().min(0).nullable().default(256),
  hidden_activation: z.literal("gelu_pytorch_tanh").optional(),
  final_logit_softcapping: z.number().positive().nullish(),
  use_bidirectional_attention: z.literal("vision", "bidirectional attention is not supported").nullish(),
  rope_parameters: z.object({ full_attention: ropeParameters, sliding_attention: ropeParameters }),
  enable_moe_block: z.boolean().default(false),
};
type Fields = z.infer<z.ZodObject<typeof FIELDS>>;
type NormAt = (module: string) => Norm;

function headsOf(c: Fields, layer: number, windowed: boolean): Pick<Attention, "headDim" | "kvHeads"> {
  const ofGlobal = {
    head_dim: c.global_head_dim,
    num_key_value_heads: c.attention_k_eq_v ? c.num_global_key_value_heads : undefined,
  };
  const listed = Object.entries(c.per_layer_config ?? {}).find(([key]) => Number(key) === layer)?.[1];
  const own = c.per_layer_config || windowed ? listed : ofGlobal;
  return { headDim: own?.head_dim ?? c.head_dim, kvHeads: own?.num_key_value_heads ?? c.num_key_value_heads };
}

/** The last layers take the K and V of the last earlier one of their kind. */
function attentionsOf(
  c: Fields,
  spec: GeneratorSpec,
  windows: (number | undefined)[],
  norm: NormAt,
): Partial<Attention>[] {
  const firstBorrower = spec.layers - c.num_kv_shared_layers;
  return windows.map((window, layer) => {
    const shape = headsOf(c, layer, window !== undefined);
    const rope_parameters = c.rope_parameters[window ? "sliding_attention" : "full_attention"];
    const rope = ropeOf({ rope_parameters }, shape.headDim, spec.maxPositions, window ? "rope-window" : "rope");
    const common = { ...shape, window, rope, scale: 1, qNorm: norm("self_attn.q_norm") };
    const lender = windows.findLastIndex((other, index) => index < firstBorrower && other === window);
    if (lender < 0) throw invalid(`config.json is malformed: num_kv_shared_layers leaves layer ${layer} no KV`);
    if (layer >= firstBorrower) return { ...common, borrows: `kv_${lender}`, qkvModules: ["self_attn.q_proj"] };
    const valuesFromKeys = c.attention_k_eq_v && !window;
    return {
      ...common,
      kNorm: norm("self_attn.k_norm"),
      valueEpsilon: spec.output.norm.epsilon,
      lends: layer === lender && windows.includes(window, firstBorrower) ? `kv_${layer}` : undefined,
      ...(valuesFromKeys && { valuesFromKeys, qkvModules: ["self_attn.q_proj", "self_attn.k_proj"] }),
    };
  });
}

function besideExperts(config: object, dense: Dense, norm: NormAt): FeedForward {
  const c = readConfig(config, { num_experts: expertCount, top_k_experts: size, moe_intermediate_size: size });
  const plain = expertsOf({ num_experts_per_tok: c.top_k_experts }, c.num_experts, c.moe_intermediate_size);
  const modules = { ...plain.modules, router: "router.proj", experts: "experts" };
  return {
    kind: "paired",
    dense,
    experts: { ...plain, activation: "gelu_tanh", modules },
    norms: {
      beforeDense: norm("pre_feedforward_layernorm"),
      afterDense: norm("post_feedforward_layernorm_1"),
      beforeExperts: norm("pre_feedforward_layernorm_2"),
      afterExperts: norm("post_feedforward_layernorm_2"),
    },
    tensors: { routerGain: "router.scale", expertScales: "router.per_expert_scale" },
  };
}

function layerInputOf(index: number, width: number, count: number, norm: NormAt): LayerInput {
  const mixing = { count, module: "per_layer_model_projection", norm: norm("per_layer_projection_norm") };
  const modules = { gateModule: "per_layer_input_gate", outModule: "per_layer_projection" };
  return { index, width, activation: "gelu_tanh", ...modules, mixing: index === 0 ? mixing : undefined };
}

function normsOf(c: Fields, norm: NormAt): Block["norms"] {
  const mixer = { before: norm("input_layernorm"), after: norm("post_attention_layernorm") };
  const before = c.enable_moe_block ? undefined : norm("pre_feedforward_layernorm");
  const feedForward = { before, after: norm("post_feedforward_layernorm") };
  const last = { streamFactorTensor: "layer_scalar" };
  if (!c.hidden_size_per_layer_input) return { mixer, feedForward: { ...feedForward, ...last } };
  return { mixer, feedForward, layerInput: { after: norm("post_per_layer_input_norm"), ...last } };
}

/** Only the text model is served. */
export function gemma4(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...textConfigOf(stated) };
  const c = readConfig(config, FIELDS);
  const spec = llama({ ...config, rope_parameters: null });
  const { layers } = spec;
  const norm: NormAt = (module) => ({ ...spec.output.norm, module });
  // transformers makes the last layer global, whatever the config says.
  const windows = windowsOf(config, layers, (layer) => (layer + 1) % 6 !== 0).with(-1, undefined);
  const attentions = attentionsOf(c, spec, windows, norm);
  const width = c.hidden_size_per_layer_input;
  const unusedKv = attentions.flatMap(({ borrows }, layer) =>
    borrows ? ["k_proj", "v_proj", "k_norm"].map((module) => `layers.${layer}.self_attn.${module}`) : [],
  );
  const lent = attentions.flatMap(({ lends, kvHeads = 0, headDim = 0 }) =>
    lends ? [[lends, 2 * kvHeads * headDim]] : [],
  );
  const layerInputs = width
    ? { module: "embed_tokens_per_layer", width: layers * width, scale: Math.sqrt(width) }
    : undefined;
  return {
    ...amendBlocks(ignoring(spec, ...TOWERS, ...unusedKv), (layer) => {
      const intermediate = c.intermediate_size * (c.use_double_wide_mlp && attentions[layer].borrows ? 2 : 1);
      const dense: Dense = { ...gatedMlp("mlp", intermediate), activation: "gelu_tanh" };
      return {
        attention: attentions[layer],
        feedForward: c.enable_moe_block ? besideExperts(config, dense, norm) : dense,
        layerInput: width ? layerInputOf(layer, width, layers, norm) : undefined,
        norms: normsOf(c, norm),
      };
    }),
    carried: { ...(layerInputs && { [LAYER_INPUTS]: layerInputs.width }), ...Object.fromEntries(lent) },
    input: { ...spec.input, scale: Math.sqrt(spec.hidden), layerInputs },
    output: { ...spec.output, cap: c.final_logit_softcapping ?? undefined },
  };
}

/** The 12B, which takes pictures and sound without towers. Its text model is the other dense sizes'. */
export function gemma4Unified(stated: object): GeneratorSpec {
  return gemma4({ ...UNIFIED_DEFAULTS, ...textConfigOf(stated) });
}
