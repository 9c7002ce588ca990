// CLIP and SigLIP: an encoder of texts and one of pictures, whose outputs are compared.
import type { Companions } from "../companions.js";
import type { Projection, Readout } from "../parts/readout.js";
import { headShapeOf, type ModelSpec } from "../spec.js";
import { readConfig, size } from "./fields.js";
import { stackOf, subConfig, VIT_DEFAULTS, vitOf } from "./vit.js";

const TOWER = { module: "vision_model", processor: { filter: "bicubic" } } as const;

function textEncoder(config: object, causal: boolean, projection: Projection, scalars: readonly string[]): ModelSpec {
  const c = readConfig(config, { vocab_size: size, max_position_embeddings: size });
  const { blocks, hidden, norm } = stackOf(config);
  return {
    input: {
      tokensModule: "text_model.embeddings.token_embedding",
      positions: { module: "text_model.embeddings.position_embedding", count: c.max_position_embeddings },
    },
    blocks,
    output: {
      kind: "readout",
      norm: norm("text_model.final_layer_norm"),
      gathering: { kind: "pool", modes: ["lasttoken"] },
      projections: [projection],
      scalars,
    },
    encoder: { causal },
    layers: blocks.length,
    hidden,
    vocabulary: c.vocab_size,
    maxPositions: c.max_position_embeddings,
    checkpoint: { blocksModule: "text_model.encoder.layers", transposed: false },
  };
}

export function clip(config: object, companions: Companions): ModelSpec {
  const c = readConfig(config, { text_config: subConfig, vision_config: subConfig, projection_dim: size.default(512) });
  const textSizes = { hidden_size: 512, intermediate_size: 2048, num_attention_heads: 8 };
  const text = {
    ...VIT_DEFAULTS.clip,
    ...textSizes,
    vocab_size: 49_408,
    max_position_embeddings: 77,
    ...c.text_config,
  };
  const projection = (module: string): Projection => ({ module, rows: c.projection_dim, bias: false });
  const { body, finalNorm } = vitOf(c.vision_config, companions, { ...TOWER, family: "clip" });
  const output: Readout = {
    kind: "readout",
    gathering: { kind: "pool", modes: ["cls"] },
    gatheredNorm: finalNorm,
    projections: [projection("visual_projection")],
  };
  return {
    ...textEncoder(text, true, projection("text_projection"), ["logit_scale"]),
    tower: { ...body, output },
    purpose: {
      task: "zero-shot-image-classification",
      dimensions: c.projection_dim,
      scoring: "softmax",
      padsText: false,
    },
  };
}

export function siglip(config: object, companions: Companions): ModelSpec {
  const c = readConfig(config, { text_config: subConfig, vision_config: subConfig });
  const text = { ...VIT_DEFAULTS.siglip, vocab_size: 32_000, max_position_embeddings: 64, ...c.text_config };
  const { body, stack, finalNorm } = vitOf(c.vision_config, companions, { ...TOWER, family: "siglip" });
  const module = `${TOWER.module}.head`;
  const output: Readout = {
    kind: "readout",
    norm: finalNorm,
    gathering: {
      kind: "probe",
      module,
      heads: headShapeOf(body).heads,
      norm: stack.norm(`${module}.layernorm`),
      dense: stack.dense(`${module}.mlp`),
    },
    projections: [],
  };
  const projection = { module: "text_model.head", rows: body.hidden, bias: true };
  return {
    ...textEncoder(text, false, projection, ["logit_scale", "logit_bias"]),
    tower: { ...body, output },
    purpose: { task: "zero-shot-image-classification", dimensions: body.hidden, scoring: "sigmoid", padsText: true },
  };
}
