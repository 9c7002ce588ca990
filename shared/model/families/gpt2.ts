import { z } from "zod";
import type { Block } from "../parts/block.js";
import type { Norm } from "../parts/norm.js";
import type { GeneratorSpec } from "../spec.js";
import { activation, layerCount, readConfig, size } from "./fields.js";

export function gpt2(config: object): GeneratorSpec {
  const c = readConfig(config, {
    n_layer: layerCount.default(12),
    n_embd: size.default(768),
    n_head: size.default(12),
    n_inner: size.nullish(),
    n_positions: size.default(1024),
    vocab_size: size.default(50257),
    layer_norm_epsilon: z.number().positive().default(1e-5),
    activation_function: activation.default("gelu_tanh"),
    tie_word_embeddings: z.boolean().default(true),
    scale_attn_weights: z.literal(true, "unscaled attention is not supported").optional(),
    scale_attn_by_inverse_layer_idx: z.literal(false, "scaling by layer is not supported").optional(),
  });
  const norm = (module: string): Norm => ({ kind: "layer", epsilon: c.layer_norm_epsilon, module });
  const block: Block = {
    mixer: {
      kind: "attention",
      heads: c.n_head,
      kvHeads: c.n_head,
      headDim: Math.floor(c.n_embd / c.n_head),
      qkvModules: ["attn.c_attn"],
      qkvBias: true,
      outModule: "attn.c_proj",
      outBias: true,
    },
    feedForward: {
      kind: "dense",
      intermediate: c.n_inner ?? 4 * c.n_embd,
      activation: c.activation_function,
      gated: false,
      upModules: ["mlp.c_fc"],
      downModule: "mlp.c_proj",
      bias: true,
    },
    norms: { mixer: { before: norm("ln_1") }, feedForward: { before: norm("ln_2") } },
  };
  return {
    input: { tokensModule: "wte", positions: { module: "wpe", count: c.n_positions } },
    blocks: Array.from({ length: c.n_layer }, () => block),
    output: { kind: "logits", norm: norm("ln_f"), module: c.tie_word_embeddings ? "wte" : "lm_head" },
    layers: c.n_layer,
    hidden: c.n_embd,
    vocabulary: c.vocab_size,
    maxPositions: c.n_positions,
    checkpoint: { blocksModule: "h", transposed: true, ignored: /\.attn\.bias$/ },
  };
}
