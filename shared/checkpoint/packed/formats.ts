// The tensors that each format has for a matrix, as one entry of a manifest.
import { wordsFor } from "../encodings/bit-fields.js";
import { isFp8Type } from "../encodings/fp8.js";
import { FP4_GRID } from "../encodings/ggml-blocks.js";
import { MXFP4_PAIRS } from "../encodings/mxfp4.js";
import type { Packing, Piece } from "../location.js";
import { FLOATS, type Module } from "./module.js";
import type { Scheme } from "./scheme.js";

export interface Folded {
  /** The name of its encoding. */
  readonly dtype: string;
  readonly levels: Piece;
  readonly packing: Packing;
}

/** Undefined for a module that was left in floats. */
type Fold = (module: Module, scheme: Scheme) => Folded | undefined;

const WORDS = ["I32", "U32"];

/** The rows and columns that share a scale, when `scales` has `down` by `across` of them. */
function tileOf(module: Module, { tiles }: Scheme, scales: string, down: number, across: number): [number, number] {
  const { rows, columns } = module.size;
  const stated = tiles.find(([high, wide]) => Math.ceil(rows / high) === down && Math.ceil(columns / wide) === across);
  if (stated) return [Math.min(rows, stated[0]), Math.min(columns, stated[1])];
  // Where the config states tiles, other ones can be told from damage only if they span whole rows.
  const isPlain = tiles.length === 0 || down === rows || (down === 1 && across === 1);
  if (!isPlain || rows % down !== 0 || columns % across !== 0) throw module.misfit(scales, "its groups");
  return [rows / down, columns / across];
}

/** What AWQ and GPTQ have in common. */
function byColumn(module: Module, scheme: Scheme, bits: number): Packing {
  const { rows, columns } = module.size;
  const [groups] = module.get("scales").shape;
  const tile = tileOf(module, scheme, "scales", rows, groups);
  const hasOrder = module.find("g_idx") !== undefined;
  const reordered = scheme.reordered && groups > 1;
  return {
    bits,
    tile,
    scales: module.take("scales", FLOATS, [groups, rows]),
    zeros: module.take("qzeros", WORDS, [groups, wordsFor(rows, bits)]),
    groups: hasOrder ? module.take("g_idx", WORDS, [columns]) : undefined,
    asymmetric: !scheme.symmetric || undefined,
    reordered: (hasOrder && reordered) || undefined,
    zerosLessOne: scheme.zerosLessOne || undefined,
  };
}

const awq: Fold = (module, scheme) => {
  if (!module.find("qweight")) return undefined;
  const { rows, columns } = module.size;
  const levels = module.take("qweight", WORDS, [columns, rows / 8]);
  return { dtype: "AWQ", levels, packing: byColumn(module, scheme, 4) };
};

const gptq: Fold = (module, scheme) => {
  if (!module.find("qweight")) return undefined;
  const { rows, columns } = module.size;
  const bits = module.bitsOf("qweight", 0, [2, 3, 4, 8]);
  const levels = module.take("qweight", WORDS, [wordsFor(columns, bits), rows]);
  return { dtype: "GPTQ", levels, packing: byColumn(module, scheme, bits) };
};

/** For the formats that go row by row. */
function scalesOf(module: Module, scheme: Scheme, name: string): Pick<Packing, "tile" | "scales"> {
  const [down = 1, across = 1] = module.get(name).shape;
  return { tile: tileOf(module, scheme, name, down, across), scales: module.take(name, FLOATS, [down, across]) };
}

function tilesIn({ size }: Module, [height, width]: Packing["tile"]): [number, number] {
  return [Math.ceil(size.rows / height), Math.ceil(size.columns / width)];
}

function fp4Pairs(module: Module, levels: Piece, exponents: string): Folded {
  const { rows, columns } = module.size;
  const { block } = FP4_GRID;
  const scales = module.take(exponents, ["U8"], [rows, columns / block]);
  return { dtype: MXFP4_PAIRS, levels, packing: { bits: 4, tile: [1, block], scales } };
}

const mlx: Fold = (module, scheme) => {
  const scales = module.find("scales");
  if (!scales) return undefined;
  const { rows, columns } = module.size;
  // Of the modes that are accepted, only mxfp4 has bytes for scales.
  if (scales.dtype === "U8") return fp4Pairs(module, module.take("weight", WORDS, [rows, columns / 8]), "scales");
  const bits = module.bitsOf("weight", 1, [2, 3, 4, 5, 6, 8]);
  const levels = module.take("weight", WORDS, [rows, wordsFor(columns, bits)]);
  const scaled = scalesOf(module, scheme, "scales");
  const offsets = module.take("biases", FLOATS, tilesIn(module, scaled.tile));
  return { dtype: "MLX", levels, packing: { bits, ...scaled, offsets } };
};

const fp8: Fold = (module, scheme) => {
  const dtype = module.find("weight")?.dtype;
  if (!dtype || !isFp8Type(dtype)) return undefined;
  const levels = module.take("weight", [dtype], [module.size.rows, module.size.columns]);
  // Despite its name, the first multiplies too.
  const name = module.find("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
  return { dtype, levels, packing: { bits: 8, ...scalesOf(module, scheme, name) } };
};

function compressedZeros(module: Module, scheme: Scheme, bits: number, tile: Packing["tile"]): Piece | undefined {
  const name = "weight_zero_point";
  if (!module.find(name) && scheme.symmetric !== false) return undefined;
  const [down, across] = tilesIn(module, tile);
  // Earlier releases did not pack them.
  if (module.get(name).dtype === "I8" || tile[0] > 1) return module.take(name, ["I8"], [down, across]);
  return module.take(name, WORDS, [wordsFor(down, bits), across]);
}

const compressedTensors: Fold = (module, scheme) => {
  const isPacked = module.find("weight_packed") !== undefined;
  if (!isPacked && module.find("weight")?.dtype !== "I8") return fp8(module, scheme);
  const { rows, columns } = module.size;
  const bits = isPacked ? module.bitsOf("weight_packed", 1, [2, 3, 4, 5, 6, 7, 8]) : 8;
  const levels = isPacked
    ? module.take("weight_packed", WORDS, [rows, wordsFor(columns, bits)])
    : module.take("weight", ["I8"], [rows, columns]);
  const scaled = scalesOf(module, scheme, "weight_scale");
  const zeros = compressedZeros(module, scheme, bits, scaled.tile);
  const groups = module.find("weight_g_idx") && module.take("weight_g_idx", WORDS, [columns]);
  const asymmetric = (zeros && !scheme.symmetric) || undefined;
  const packing = { bits, ...scaled, zeros, groups, asymmetric, reordered: groups && true };
  return { dtype: isPacked ? "PACKED_INT" : "I8", levels, packing };
};

const mxfp4: Fold = (module) => {
  if (!module.find("weight_blocks")) return undefined;
  const { rows, columns } = module.size;
  const { block } = FP4_GRID;
  return fp4Pairs(module, module.take("weight_blocks", ["U8"], [rows, columns / block, block / 2]), "weight_scales");
};

interface Format {
  readonly fold: Fold;
  /** Whether it turns GPT-2's matrices, which transformers has as [inputs, outputs], to be like all others. */
  readonly turns?: "quantised" | "all";
}

export const FORMATS: Record<Scheme["format"], Format> = {
  AWQ: { fold: awq, turns: "quantised" },
  GPTQ: { fold: gptq, turns: "quantised" },
  MLX: { fold: mlx, turns: "all" },
  FP8: { fold: fp8 },
  MXFP4: { fold: mxfp4 },
  "compressed-tensors": { fold: compressedTensors },
};
