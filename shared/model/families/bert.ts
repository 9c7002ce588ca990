// BERT, and the families that differ from it in little but names.
import { z } from "zod";
import type { Companions } from "../companions.js";
import type { Block } from "../parts/block.js";
import type { Activation } from "../parts/dense.js";
import type { Norm } from "../parts/norm.js";
import type { ModelSpec } from "../spec.js";
import { withHead } from "./encoder-heads.js";
import { anyActivation, headDimOf, layerCount, readConfig, refuse, size } from "./fields.js";

interface BodyModules {
  readonly blocks: string;
  readonly qkv: readonly string[];
  readonly out: string;
  readonly attentionNorm: string;
  readonly up: string;
  readonly down: string;
  readonly outputNorm: string;
}

const BERT_MODULES: BodyModules = {
  blocks: "encoder.layer",
  qkv: ["attention.self.query", "attention.self.key", "attention.self.value"],
  out: "attention.output.dense",
  attentionNorm: "attention.output.LayerNorm",
  up: "intermediate.dense",
  down: "output.dense",
  outputNorm: "output.LayerNorm",
};

const DISTILBERT_MODULES: BodyModules = {
  blocks: "layer",
  qkv: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
  out: "attention.out_lin",
  attentionNorm: "sa_layer_norm",
  up: "ffn.lin1",
  down: "ffn.lin2",
  outputNorm: "output_layer_norm",
};

/** A checkpoint often keeps heads that it was trained with earlier. */
const OUTSIDE_THE_BODY = /^(?!embeddings\.|encoder\.|layer\.)|\.token_type_ids$/;

interface Body {
  readonly body: Omit<ModelSpec, "output">;
  readonly activation: Activation;
  norm(module: string): Norm;
}

function bodyOf(config: object, modules: BodyModules, paddingId?: number): Body {
  refuse(config, "a BERT that generates", "is_decoder", "add_cross_attention");
  const c = readConfig(config, {
    num_hidden_layers: layerCount.default(12),
    hidden_size: size.default(768),
    intermediate_size: size.default(3072),
    num_attention_heads: size.default(12),
    vocab_size: size.default(30_522),
    max_position_embeddings: size.default(512),
    type_vocab_size: z.int().min(0).max(1024).default(2),
    layer_norm_eps: z.number().positive().default(1e-12),
    hidden_act: anyActivation.default("gelu"),
    position_embedding_type: z.literal("absolute", "only absolute positions are supported").optional(),
  });
  const norm = (module: string): Norm => ({ kind: "layer", epsilon: c.layer_norm_eps, module });
  const block: Block = {
    mixer: {
      kind: "attention",
      heads: c.num_attention_heads,
      kvHeads: c.num_attention_heads,
      headDim: headDimOf(c.hidden_size, c.num_attention_heads),
      qkvModules: modules.qkv,
      qkvBias: true,
      outModule: modules.out,
      outBias: true,
    },
    feedForward: {
      kind: "dense",
      intermediate: c.intermediate_size,
      activation: c.hidden_act,
      gated: false,
      upModules: [modules.up],
      downModule: modules.down,
      bias: true,
    },
    norms: { mixer: { summed: norm(modules.attentionNorm) }, feedForward: { summed: norm(modules.outputNorm) } },
  };
  const types = { module: "embeddings.token_type_embeddings", count: c.type_vocab_size };
  const body = {
    input: {
      tokensModule: "embeddings.word_embeddings",
      positions: { module: "embeddings.position_embeddings", count: c.max_position_embeddings, paddingId },
      types: types.count > 0 ? types : undefined,
      norm: norm("embeddings.LayerNorm"),
    },
    blocks: Array.from({ length: c.num_hidden_layers }, () => block),
    encoder: { causal: false },
    layers: c.num_hidden_layers,
    hidden: c.hidden_size,
    vocabulary: c.vocab_size,
    maxPositions: c.max_position_embeddings - (paddingId === undefined ? 0 : paddingId + 1),
    checkpoint: { blocksModule: modules.blocks, transposed: false, ignored: OUTSIDE_THE_BODY },
  };
  return { body, norm, activation: c.hidden_act };
}

export function bert(config: object, companions: Companions): ModelSpec {
  const { body, norm, activation } = bodyOf(config, BERT_MODULES);
  const heads = {
    pooler: { module: "pooler.dense", activation: "tanh" },
    classifier: "classifier",
    transform: {
      module: "cls.predictions.transform.dense",
      activation,
      norm: norm("cls.predictions.transform.LayerNorm"),
    },
    decoder: "cls.predictions.decoder",
    decoderBias: "cls.predictions.bias",
  } as const;
  return withHead(body, heads, config, companions);
}

/** XLM-RoBERTa differs only in its tokenizer. */
export function roberta(config: object, companions: Companions): ModelSpec {
  const { pad_token_id } = readConfig(config, { pad_token_id: z.int().min(0).default(1) });
  const { body, norm } = bodyOf(config, BERT_MODULES, pad_token_id);
  const heads = {
    pooler: { module: "classifier.dense", activation: "tanh" },
    classifier: "classifier.out_proj",
    transform: { module: "lm_head.dense", activation: "gelu", norm: norm("lm_head.layer_norm") },
    decoder: "lm_head.decoder",
    decoderBias: "lm_head.bias",
  } as const;
  return withHead(body, heads, config, companions);
}

export function distilbert(config: object, companions: Companions): ModelSpec {
  const c = readConfig(config, {
    n_layers: layerCount.default(6),
    dim: size.default(768),
    hidden_dim: size.default(3072),
    n_heads: size.default(12),
    activation: z.string().default("gelu"),
  });
  const asBert = {
    ...config,
    num_hidden_layers: c.n_layers,
    hidden_size: c.dim,
    intermediate_size: c.hidden_dim,
    num_attention_heads: c.n_heads,
    hidden_act: c.activation,
    layer_norm_eps: 1e-12,
    type_vocab_size: 0,
  };
  const { body, norm, activation } = bodyOf(asBert, DISTILBERT_MODULES);
  const heads = {
    pooler: { module: "pre_classifier", activation: "relu" },
    classifier: "classifier",
    transform: { module: "vocab_transform", activation, norm: norm("vocab_layer_norm") },
    decoder: "vocab_projector",
    decoderBias: "vocab_projector.bias",
  } as const;
  return withHead(body, heads, config, companions);
}
