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
  const { withinColumns: own } = weight;
  if (own && (grid.reordered || own.start % grid.block !== 0 || own.end % grid.block !== 0)) return undefined;
  return { bits: grid.bits <= 4 ? 4 : 8, block, shift: shiftOf(grid), orderOf: grid.reordered ? tensor : undefined };
}

export function sameGrid(a: HeldGrid | undefined, b: HeldGrid | undefined): boolean {
  return a?.bits === b?.bits && a?.block === b?.block && a?.shift === b?.shift && a?.orderOf === b?.orderOf;
}

/** Remembers `stackGridOf`, which checks hundreds of experts, and which planning asks many times. */
const stackGrids = new WeakMap<Manifest, Map<string, HeldGrid | undefined>>();

/** The grid that all the experts of one stack have. A stack has no place for an order of columns. */
function stackGridOf(manifest: Manifest, weight: Weight): HeldGrid | undefined {
  const known = stackGrids.get(manifest) ?? new Map<string, HeldGrid | undefined>();
  stackGrids.set(manifest, known);
  const [first] = weight.sources;
  const key = `${first.tensor} ${weight.withinColumns?.start} ${weight.columns}`;
  if (!known.has(key)) {
    const grid = heldGridOf(manifest, weight, first);
    const uniform = grid && weight.sources.every((source) => sameGrid(grid, heldGridOf(manifest, weight, source)));
    known.set(key, uniform && !grid.orderOf ? grid : undefined);
  }
  return known.get(key);
}

/** Where one operator takes all of a layer's `stacks`, they must share a grid, and one with no offsets. */
export function expertsGridOf(
  manifest: Manifest,
  weight: Weight,
  stacks: readonly Weight[],
  kernels: Kernels,
): HeldGrid | undefined {
  const grid = stackGridOf(manifest, weight);
  if (weight.stack?.singly) return grid;
  if (!grid || grid.shift === "offsets" || grid.block < LEAST_EXPERT_BLOCK) return undefined;
  // WebGPU also fails on experts with zero points, for one token.
  const suitsGpu = !grid.shift && (grid.bits === 4 || grid.block >= GPU_EXPERT_BLOCK);
  if (kernels === "gpu" && !suitsGpu) return undefined;
  return stacks.every((other) => sameGrid(grid, stackGridOf(manifest, other))) ? grid : undefined;
}
