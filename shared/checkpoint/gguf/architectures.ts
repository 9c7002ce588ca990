// From a GGUF header to the config.json that its model was converted from, as far as the file keeps it.
import { z } from "zod";
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Companions } from "../../model/companions.js";
import { layerCount, size } from "../../model/families/fields.js";
import { MODULES_FILE } from "../../model/sentence-modules.js";
import type { GgufHeader } from "./header.js";
import { positiveFloat, readKeys } from "./keys.js";

export type Config = Record<string, unknown>;

/** All the parts of a model's file. */
export interface GgufModel extends Pick<GgufHeader, "metadata" | "tensors"> {
  /** The values of those of the ROPE_TENSORS that it has. */
  readonly ropeFactors: Readonly<Record<string, readonly number[] | undefined>>;
}

/** Each divides the frequencies of rope, which a config gives as numbers. */
export const ROPE_TENSORS = ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];

export interface Architecture {
  config(model: GgufModel, name: string): Config;
  /** Whether the converter interleaves the halves of each head of Q and K. */
  readonly interleavesHeads?: boolean;
}

/** By `pooling_type`. */
const POOLING_MODES = [undefined, "mean", "cls", "lasttoken"];
const RANKING = 4;
const GEMMA_27B_LAYERS = 62;

function ropeScalingOf({ metadata, ropeFactors }: GgufModel, name: string): Config | undefined {
  const k = readKeys(metadata, `${name}.rope.scaling`, {
    type: z.enum(["none", "linear", "yarn", "longrope"]).optional(),
    factor: z.number().min(0).optional(),
    original_context_length: size.optional(),
    attn_factor: positiveFloat.optional(),
    yarn_beta_fast: positiveFloat.optional(),
    yarn_beta_slow: positiveFloat.optional(),
  });
  const [always, short, long] = ROPE_TENSORS.map((tensor) => ropeFactors[tensor]);
  if (always || short || long) {
    const factors = { short_factor: short ?? always, long_factor: long ?? always };
    return { rope_type: "longrope", ...factors, attention_factor: k.attn_factor ?? 1 };
  }
  const { scale_linear } = readKeys(metadata, `${name}.rope`, { scale_linear: z.number().min(0).optional() });
  const factor = k.factor || scale_linear;
  if (!factor || k.type === "none") return undefined;
  if (k.type !== "yarn") return { rope_type: "linear", factor };
  // llama.cpp ignores `yarn_attn_factor`, which may hold a field that transformers ignores too.
  return {
    rope_type: "yarn",
    factor,
    original_max_position_embeddings: k.original_context_length,
    beta_fast: k.yarn_beta_fast,
    beta_slow: k.yarn_beta_slow,
  };
}

type Sizes = Readonly<
  Record<
    | "num_hidden_layers"
    | "max_position_embeddings"
    | "hidden_size"
    | "intermediate_size"
    | "num_attention_heads"
    | "vocab_size",
    number
  >
> & { readonly tie_word_embeddings: boolean };

function sizesOf({ metadata, tensors }: GgufModel, name: string): Sizes {
  const k = readKeys(metadata, name, {
    block_count: layerCount,
    context_length: size,
    embedding_length: size,
    feed_forward_length: size,
    "attention.head_count": size,
  });
  const embedding = tensors.get("token_embd.weight");
  if (!embedding) throw invalid('it has no tensor "token_embd.weight"');
  return {
    num_hidden_layers: k.block_count,
    max_position_embeddings: k.context_length,
    hidden_size: k.embedding_length,
    intermediate_size: k.feed_forward_length,
    num_attention_heads: k["attention.head_count"],
    vocab_size: embedding.shape[0],
    tie_word_embeddings: !tensors.has("output.weight"),
  };
}

type Decoder = Sizes & Config & { readonly head_dim: number; readonly partial_rotary_factor: number };

function decoder(model: GgufModel, name: string): Decoder {
  const sizes = sizesOf(model, name);
  const k = readKeys(model.metadata, name, {
    "attention.head_count_kv": size.optional(),
    "attention.key_length": size.optional(),
    "attention.layer_norm_rms_epsilon": positiveFloat,
    "attention.causal": z.literal(true, "a decoder with bidirectional attention is not supported").optional(),
    "rope.freq_base": positiveFloat.optional(),
    "rope.dimension_count": size.optional(),
    pooling_type: z
      .int()
      .max(RANKING - 1, "a decoder that reranks is not supported")
      .optional(),
  });
  const headDim = k["attention.key_length"] ?? Math.floor(sizes.hidden_size / sizes.num_attention_heads);
  return {
    ...sizes,
    num_key_value_heads: k["attention.head_count_kv"] ?? sizes.num_attention_heads,
    head_dim: headDim,
    rms_norm_eps: k["attention.layer_norm_rms_epsilon"],
    rope_theta: k["rope.freq_base"],
    rope_scaling: ropeScalingOf(model, name),
    partial_rotary_factor: (k["rope.dimension_count"] ?? headDim) / headDim,
    attention_bias: model.tensors.has("blk.0.attn_output.bias"),
    mlp_bias: model.tensors.has("blk.0.ffn_down.bias"),
  };
}

function whollyRotated(model: GgufModel, name: string, type: string): Decoder {
  const config = decoder(model, name);
  if (config.partial_rotary_factor !== 1) throw invalid(`${name}.rope.dimension_count must be the size of a head`);
  return { ...config, model_type: type };
}

/** Mistral's files say this too, and leave its window out. */
function llama(model: GgufModel, name: string): Config {
  readKeys(model.metadata, name, { expert_count: z.literal(0, "Mixtral's experts are not supported").optional() });
  return whollyRotated(model, name, "llama");
}

function qwen3Moe(model: GgufModel, name: string): Config {
  const config = whollyRotated(model, name, "qwen3_moe");
  const k = readKeys(model.metadata, name, {
    expert_count: size,
    expert_used_count: size,
    expert_feed_forward_length: size,
  });
  return {
    ...config,
    num_experts: k.expert_count,
    num_experts_per_tok: k.expert_used_count,
    moe_intermediate_size: k.expert_feed_forward_length,
    norm_topk_prob: true,
  };
}

function phi3(model: GgufModel, name: string): Config {
  const config = decoder(model, name);
  const k = readKeys(model.metadata, name, {
    "attention.sliding_window": z.int().min(0).optional(),
    "rope.scaling.original_context_length": size.optional(),
  });
  return {
    ...config,
    model_type: "phi3",
    sliding_window: k["attention.sliding_window"] || undefined,
    original_max_position_embeddings: k["rope.scaling.original_context_length"] ?? config.max_position_embeddings,
  };
}

function gemma3(model: GgufModel, name: string): Decoder {
  const config = whollyRotated(model, name, "gemma3_text");
  const k = readKeys(model.metadata, name, {
    "attention.sliding_window": z.int().min(0).optional(),
    "attention.sliding_window_pattern": z.union([size, z.array(z.boolean()).max(1024)]).optional(),
    "rope.freq_base_swa": positiveFloat.optional(),
    final_logit_softcapping: z.literal(0, "softcapping is not supported").optional(),
  });
  const pattern = k["attention.sliding_window_pattern"];
  const { num_hidden_layers, hidden_size, num_attention_heads, head_dim } = config;
  return {
    ...config,
    // The file leaves this out, and only the 27B differs.
    query_pre_attn_scalar: num_hidden_layers === GEMMA_27B_LAYERS ? hidden_size / num_attention_heads : head_dim,
    sliding_window: k["attention.sliding_window"] || null,
    rope_local_base_freq: k["rope.freq_base_swa"],
    ...(Array.isArray(pattern)
      ? { layer_types: pattern.map((slides) => (slides ? "sliding_attention" : "full_attention")) }
      : { sliding_window_pattern: pattern }),
  };
}

function gpt2(model: GgufModel, name: string): Config {
  const sizes = sizesOf(model, name);
  const { layer_norm_epsilon } = readKeys(model.metadata, `${name}.attention`, { layer_norm_epsilon: positiveFloat });
  return {
    model_type: "gpt2",
    n_layer: sizes.num_hidden_layers,
    n_embd: sizes.hidden_size,
    n_head: sizes.num_attention_heads,
    n_inner: sizes.intermediate_size,
    n_positions: sizes.max_position_embeddings,
    vocab_size: sizes.vocab_size,
    tie_word_embeddings: sizes.tie_word_embeddings,
    layer_norm_epsilon,
  };
}

/** RoBERTa's files say this too. The converter has cut the positions that it never uses. */
function bert(model: GgufModel, name: string): Config {
  const { layer_norm_epsilon } = readKeys(model.metadata, `${name}.attention`, { layer_norm_epsilon: positiveFloat });
  const rowsOf = (tensor: string): number => {
    const shape = model.tensors.get(tensor)?.shape;
    return shape ? (shape.at(-2) ?? 1) : 0;
  };
  const labels = rowsOf("cls.output.weight");
  return {
    ...sizesOf(model, name),
    model_type: "bert",
    layer_norm_eps: layer_norm_epsilon,
    type_vocab_size: rowsOf("token_types.weight"),
    ...(labels > 0 && { architectures: ["BertForSequenceClassification"], num_labels: labels }),
  };
}

/** By `general.architecture`. */
const ARCHITECTURES: Readonly<Record<string, Architecture>> = {
  llama: { config: llama, interleavesHeads: true },
  qwen2: { config: (model, name) => whollyRotated(model, name, "qwen2") },
  qwen3: { config: (model, name) => whollyRotated(model, name, "qwen3") },
  qwen3moe: { config: qwen3Moe },
  phi3: { config: phi3 },
  gemma3: { config: gemma3 },
  gpt2: { config: gpt2 },
  bert: { config: bert },
};

export function architectureOf(metadata: GgufModel["metadata"]): Architecture & { readonly name: string } {
  const k = readKeys(metadata, "general", { architecture: z.string(), type: z.string().default("model") });
  const name = k.architecture;
  if (name === "clip") throw invalid("it is a projector for pictures; name the model's file beside it");
  if (k.type !== "model") throw invalid(`it holds ${quote(k.type)}, not a model`);
  if (!Object.hasOwn(ARCHITECTURES, name)) {
    throw invalid(`architecture ${quote(name)} is not supported; these are: ${Object.keys(ARCHITECTURES).join(", ")}`);
  }
  return { name, ...ARCHITECTURES[name] };
}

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
