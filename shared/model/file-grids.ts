// Which of a quantised checkpoint's matrices the kernels can multiply with the file's own numbers.
import type { Grid } from "../checkpoint/encodings/levels.js";
import type { Kernels } from "../devices.js";
import { locate, type Manifest } from "./manifest.js";
import type { Source, Weight } from "./weight-list.js";

/** The block sizes that every device's kernels take. */
const KERNEL_BLOCKS = [128, 64, 32, 16];
/** With blocks of 32, WebGPU may pick a shader for 8-bit experts that is wrong for every expert but the first. */
export const GPU_EXPERT_BLOCK = 64;
const LEAST_EXPERT_BLOCK = 32;

/** A file's grid, as a kernel holds it. */
export interface HeldGrid {
  readonly bits: 4 | 8;
  /** It divides the file's own, whose scales are repeated. */
  readonly block: number;
  /** What each block has beside its scale. */
  readonly shift?: "zeros" | "offsets";
  /** The tensor whose order of columns the input must be put in. */
  readonly orderOf?: string;
}

function shiftOf({ zero, offsets }: Grid): HeldGrid["shift"] {
  if (offsets) return "offsets";
  return zero === "per-block" ? "zeros" : undefined;
}

/** Undefined for floats, and for numbers that no kernel takes. */
export function heldGridOf(manifest: Manifest, weight: Weight, { tensor }: Source): HeldGrid | undefined {
  const { encoding, flipped = false } = locate(manifest, tensor);
  const { grid } = encoding;
  const block = grid && KERNEL_BLOCKS.find((size) => grid.block % size === 0);
  if (!grid || !block || flipped !== (weight.transposed ?? false)) return undefined;
  return { bits: grid.bits <= 4 ? 4 : 8, block, shift: shiftOf(grid), orderOf: grid.reordered ? tensor : undefined };
}

export function sameGrid(a: HeldGrid | undefined, b: HeldGrid | undefined): boolean {
  return a?.bits === b?.bits && a?.block === b?.block && a?.shift === b?.shift && a?.orderOf === b?.orderOf;
}

/** Whether a layer's hundreds of experts share a grid, by its first tensor. Planning asks many times. */
const uniformLayers = new WeakMap<Manifest, Map<string, boolean>>();

/** One operator takes all of a layer's experts, so they must share a grid. It has no place for offsets or an order. */
export function expertsGridOf(manifest: Manifest, stacks: readonly Weight[], kernels: Kernels): HeldGrid | undefined {
  const grid = stacks.length > 0 ? heldGridOf(manifest, stacks[0], stacks[0].sources[0]) : undefined;
  if (!grid || grid.shift === "offsets" || grid.orderOf || grid.block < LEAST_EXPERT_BLOCK) return undefined;
  // WebGPU also fails on experts with zero points, for one token.
  const suitsGpu = !grid.shift && (grid.bits === 4 || grid.block >= GPU_EXPERT_BLOCK);
  if (kernels === "gpu" && !suitsGpu) return undefined;
  const sharesIt = (weight: Weight): boolean =>
    weight.sources.every((source) => sameGrid(grid, heldGridOf(manifest, weight, source)));
  const known = uniformLayers.get(manifest) ?? new Map<string, boolean>();
  const { tensor } = stacks[0].sources[0];
  const uniform = known.get(tensor) ?? stacks.every(sharesIt);
  uniformLayers.set(manifest, known.set(tensor, uniform));
  return uniform ? grid : undefined;
}
