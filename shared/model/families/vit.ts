// The encoders of CLIP and SigLIP, for text and for pictures. Chat models that see use the latter as they are.
import { z } from "zod";
import type { Companions } from "../companions.js";
import type { PlainBlock } from "../parts/block.js";
import type { Dense } from "../parts/dense.js";
import type { Norm } from "../parts/norm.js";
import type { Tower } from "../parts/tower.js";
import { preparationOf } from "../preparation.js";
import { anyActivation, headDimOf, layerCount, readConfig, size } from "./fields.js";

/** Published configs state only what differs from transformers' defaults, which are these and a family's own. */
const SIZES = { num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072, num_attention_heads: 12 };
export const VIT_DEFAULTS = {
  clip: { ...SIZES, hidden_act: "quick_gelu", layer_norm_eps: 1e-5, image_size: 224, patch_size: 32 },
  siglip: { ...SIZES, hidden_act: "gelu_pytorch_tanh", layer_norm_eps: 1e-6, image_size: 224, patch_size: 16 },
};

export const subConfig = z.looseObject({}).nullish();

export interface Stack {
  readonly blocks: readonly PlainBlock[];
  readonly hidden: number;
  /** The MLP of a block, in another module. */
  dense(module: string): Dense;
  norm(module: string): Norm;
}

export function stackOf(config: object): Stack {
  const c = readConfig(config, {
    num_hidden_layers: layerCount,
    hidden_size: size,
    intermediate_size: size,
    num_attention_heads: size,
    hidden_act: anyActivation,
    layer_norm_eps: z.number().positive(),
  });
  const norm = (module: string): Norm => ({ kind: "layer", epsilon: c.layer_norm_eps, module });
  const dense = (module: string): Dense => ({
    kind: "dense",
    intermediate: c.intermediate_size,
    activation: c.hidden_act,
    gated: false,
    upModules: [`${module}.fc1`],
    downModule: `${module}.fc2`,
    bias: true,
  });
  const block: PlainBlock = {
    mixer: {
      kind: "attention",
      heads: c.num_attention_heads,
      kvHeads: c.num_attention_heads,
      headDim: headDimOf(c.hidden_size, c.num_attention_heads),
      qkvModules: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
      qkvBias: true,
      outModule: "self_attn.out_proj",
      outBias: true,
    },
    feedForward: dense("mlp"),
    norms: { mixer: { before: norm("layer_norm1") }, feedForward: { before: norm("layer_norm2") } },
  };
  return { blocks: Array.from({ length: c.num_hidden_layers }, () => block), hidden: c.hidden_size, dense, norm };
}

export interface VitOptions {
  readonly family: keyof typeof VIT_DEFAULTS;
  readonly module: string;
  readonly processor: Parameters<typeof preparationOf>[2];
}

/** A tower up to its last block, and the norm that follows that. */
export function vitOf(
  stated: object | null | undefined,
  companions: Companions,
  { family, module, processor }: VitOptions,
): { body: Omit<Tower, "output">; stack: Stack; finalNorm: Norm } {
  const config = { ...VIT_DEFAULTS[family], ...stated };
  const c = readConfig(config, {
    image_size: z.int().min(1).max(2048),
    patch_size: z.int().min(1).max(256),
    num_channels: z.literal(3, "only pictures of three channels are supported").optional(),
  });
  const stack = stackOf(config);
  const clips = family === "clip";
  const body = {
    preparation: preparationOf(companions, c.image_size, processor),
    input: {
      side: c.patch_size,
      module: `${module}.embeddings.patch_embedding`,
      bias: !clips,
      positionsModule: `${module}.embeddings.position_embedding`,
      classTensor: clips ? `${module}.embeddings.class_embedding` : undefined,
      // The checkpoints spell it so.
      norm: clips ? stack.norm(`${module}.pre_layrnorm`) : undefined,
    },
    blocks: stack.blocks,
    blocksModule: `${module}.encoder.layers`,
    hidden: stack.hidden,
  };
  return { body, stack, finalNorm: stack.norm(`${module}.post_layernorm`) };
}
