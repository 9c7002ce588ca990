import { z } from "zod";
import { invalid } from "../../errors.js";
import type { Companions } from "../companions.js";
import type { PlainBlock } from "../parts/block.js";
import type { Norm } from "../parts/norm.js";
import type { Tower } from "../parts/tower.js";
import { ownShapeOf } from "../preparation.js";
import { type Rope, ropeParameters } from "../rope.js";
import { anyActivation, headDimOf, layerCount, readConfig, size, tokenId } from "./fields.js";

const norm = (module: string): Norm => ({ kind: "layer", epsilon: 1e-6, module });

/** Half of a head's pairs turn with a patch's line, and half with its column. */
function axialRope(headDim: number, theta: number): Rope {
  const each = Array.from({ length: headDim / 4 }, (_, pair) => theta ** ((-4 * pair) / headDim));
  const axes = [...each.map(() => 0), ...each.map(() => 1)];
  return { name: "rope-tower", frequencies: [...each, ...each], amplitude: 1, axes };
}

/** M-RoPE: a token has a time, a line and a column, which take the pairs in rotation until the last two have their share. */
export function withPictureAxes(rope: Rope, config: object): Rope {
  const c = readConfig(config, { rope_scaling: ropeParameters, rope_parameters: ropeParameters });
  const { mrope_section: shares } = readConfig(c.rope_scaling ?? c.rope_parameters ?? {}, {
    mrope_section: z.array(size).length(3).default([11, 11, 10]),
    mrope_interleaved: z.literal(true, "only interleaved M-RoPE is supported").optional(),
  });
  return { ...rope, axes: rope.frequencies.map((_, pair) => (pair < 3 * shares[pair % 3] ? pair % 3 : 0)) };
}

/** Qwen3.5's tower. */
export function qwenTowerOf(config: object, companions: Companions, textHidden: number): Tower {
  const outer = readConfig(config, { vision_config: z.looseObject({}), image_token_id: tokenId.default(248_056) });
  const c = readConfig(outer.vision_config, {
    depth: layerCount.default(27),
    hidden_size: size.default(1152),
    hidden_act: anyActivation.default("gelu_tanh"),
    intermediate_size: size.default(4304),
    num_heads: size.default(16),
    patch_size: size.max(256).default(16),
    spatial_merge_size: size.max(8).default(2),
    temporal_patch_size: size.max(8).default(2),
    num_position_embeddings: size.default(2304),
    rope_parameters: ropeParameters,
    deepstack_visual_indexes: z.array(z.int()).max(0, "a tower with several outputs is not supported").nullish(),
  });
  const headDim = headDimOf(c.hidden_size, c.num_heads);
  const positionsSide = Math.sqrt(c.num_position_embeddings);
  if (!Number.isInteger(positionsSide) || headDim % 4 !== 0) {
    throw invalid("config.json is malformed: its tower needs a square of positions, and heads that 4 divides");
  }
  const block: PlainBlock = {
    mixer: {
      kind: "attention",
      heads: c.num_heads,
      kvHeads: c.num_heads,
      headDim,
      rope: axialRope(headDim, c.rope_parameters?.rope_theta ?? 10_000),
      qkvModules: ["attn.qkv"],
      qkvBias: true,
      outModule: "attn.proj",
      outBias: true,
    },
    feedForward: {
      kind: "dense",
      intermediate: c.intermediate_size,
      activation: c.hidden_act,
      gated: false,
      upModules: ["mlp.linear_fc1"],
      downModule: "mlp.linear_fc2",
      bias: true,
    },
    norms: { mixer: { before: norm("norm1") }, feedForward: { before: norm("norm2") } },
  };
  const merged = c.spatial_merge_size;
  return {
    preparation: ownShapeOf(companions, merged * c.patch_size, textHidden),
    input: {
      side: c.patch_size,
      frames: c.temporal_patch_size,
      module: "visual.patch_embed.proj",
      bias: true,
      positionsModule: "visual.pos_embed",
      positionsSide,
    },
    blocks: Array.from({ length: c.depth }, () => block),
    blocksModule: "visual.blocks",
    hidden: c.hidden_size,
    output: {
      kind: "readout",
      norm: norm("visual.merger.norm"),
      gathering: { kind: "squares", side: merged, averaged: false },
      projections: [
        { module: "visual.merger.linear_fc1", rows: merged ** 2 * c.hidden_size, bias: true, activation: "gelu" },
        { module: "visual.merger.linear_fc2", rows: textHidden, bias: true },
      ],
    },
    placeholders: { token: outer.image_token_id, markup: { kind: "bare" }, mutual: false },
  };
}
