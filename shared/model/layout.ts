// Where each weight lies in a unit's cache file. It follows from the model and the quantisation alone.
import type { RowFormat } from "../checkpoint/encodings/encoding.js";
import { tableFormatOf } from "../checkpoint/encodings/table-rows.js";
import type { Kernels } from "../devices.js";
import { MIB } from "../format.js";
import { expertsGridOf, GPU_EXPERT_BLOCK, type HeldGrid, heldGridOf, sameGrid } from "./file-grids.js";
import { LEAST_ROTATION } from "./integer-levels.js";
import { locate, type Manifest, type Model } from "./manifest.js";
import {
  BLOCK,
  bytesIn,
  type Format,
  type Part,
  type PartShape,
  partShapesOf,
  type Slab,
  type SlabFormat,
} from "./slab-formats.js";
import type { ModelSpec } from "./spec.js";
import type { Source, Weight } from "./weight-list.js";
import { type Unit, weightsOf } from "./weights.js";

/** What Ringlet can round a weight to, from the largest to the smallest. */
export const ROUNDINGS = ["none", "int8", "int4"] as const;
export type Rounding = (typeof ROUNDINGS)[number];

/**
 * `auto` keeps a quantised checkpoint's own numbers where a kernel can hold them. `mixed` does so only at 4 bits,
 * since the CPU multiplies wider ones faster, and holds them in less, once they are rounded to int8.
 */
export const QUANTS = ["auto", "mixed", ...ROUNDINGS] as const;
export type Quant = (typeof QUANTS)[number];

/** How `quant` rounds the weights whose own numbers it does not keep. */
export function roundingOf(quant: Quant): Rounding {
  return quant === "auto" || quant === "mixed" ? "int8" : quant;
}

/** What `quant` means for a model. A checkpoint of floats has no numbers to keep. */
export function settledQuant({ manifest }: Model, quant: Quant): Quant {
  return manifest.quantisation ? quant : roundingOf(quant);
}

export const KV_CHOICES = ["auto", "int8", "float16"] as const;
export type KvChoice = (typeof KV_CHOICES)[number];

/** How a node stores weights and KV. */
export interface Storage {
  readonly quant: Quant;
  readonly kernels: Kernels;
  /** Default: auto. */
  readonly kvType?: KvChoice;
  /** Units that stay `cpu1` or `gpu1` whatever their size, because an earlier release left them so in the cache. */
  readonly kept?: readonly Unit[];
}

/** The end of a unit's file name. A new one goes with any change to a format, or to how its weights are rounded. */
export type LayoutName = "cpu1" | "cpu2" | "gpu1" | "gpu2";

/** From this many weights up, an 8-bit product takes so long that the extra operators of `rows8` are worth their time. */
const LARGE_MATRIX = 2 ** 20;
/** Wide 4-bit blocks cost accuracy, which a model with a smaller hidden size than this cannot spare. */
const WIDE_HIDDEN = 2048;

function staysInFloats({ unquantised = false, delicate = false }: Weight, quant: Rounding): boolean {
  return quant === "none" || unquantised || (delicate && quant === "int8");
}

/** Whether `cpu2` stores a weight for speed. It stores any other as `cpu1` does. */
function gainsFromCpu2({ hidden }: ModelSpec, weight: Weight, quant: Rounding): boolean {
  const { kind, rows, columns, sensitiveFrom, stack, manyRows } = weight;
  if (kind !== "matrix" || staysInFloats(weight, quant) || !divides(weight, LEAST_ROTATION)) return false;
  if (quant === "int4" && sensitiveFrom !== 0) return hidden >= WIDE_HIDDEN;
  return !stack && (manyRows || rows * columns >= LARGE_MATRIX);
}

function hasWideGpuBlocks(weight: Weight, quant: Rounding): boolean {
  return quant === "int8" && weight.stack !== undefined && divides(weight, GPU_EXPERT_BLOCK);
}

/**
 * Whether `gpu2` stores a weight differently from `gpu1`. In `gpu1` each slab's scales follow its values. In `gpu2` all
 * of a matrix's values come first, so that one operator can take its slabs together.
 */
function gainsFromGpu2(weight: Weight, quant: Rounding): boolean {
  if (weight.stack) return hasWideGpuBlocks(weight, quant);
  const isCutUp = ({ format, start, end }: Section): boolean =>
    format !== "float" && slabCount(partShapesOf(weight, { format, block: BLOCK }, end - start, "gpu")) > 1;
  return weight.kind === "matrix" && sectionsOf(weight, quant).some(isCutUp);
}

/** A unit with no numbers to keep shares the files of `int8`. */
export function storedQuantOf({ spec, manifest }: Model, unit: Unit, storage: Storage): Quant {
  return heldSectionsOf(manifest, weightsOf(spec, unit), storage).size > 0 ? storage.quant : roundingOf(storage.quant);
}

export function layoutNameOf(model: Model, unit: Unit, storage: Storage): LayoutName {
  const { spec } = model;
  const { kernels, kept } = storage;
  const quant = roundingOf(storage.quant);
  if (storedQuantOf(model, unit, storage) !== quant) return `${kernels}2`;
  const gains = (weight: Weight): boolean =>
    kernels === "gpu" ? gainsFromGpu2(weight, quant) : gainsFromCpu2(spec, weight, quant);
  return !kept?.includes(unit) && weightsOf(spec, unit).some(gains) ? `${kernels}2` : `${kernels}1`;
}

/** How a node tells the gateway that its cache has a model's layers as `cpu1`. */
export function keptModelName(fingerprint: string, quant: string): string {
  return `${fingerprint}.${quant}`;
}

/** The CPU's kernels spend much of their time on scales, so they share one more widely. */
const WIDE_BLOCKS = [128, 64];
/** Bounds the memory that converting and packing one matrix takes, and keeps it within any GPU's buffer limit. */
const MAX_SLAB_BYTES = 64 * MIB;
const ALIGNMENT = 64;

/** An embedding table. */
export interface Table {
  readonly weight: Weight;
  readonly format: RowFormat;
  readonly offset: number;
  readonly rowBytes: number;
}

export interface UnitLayout {
  readonly unit: Unit;
  readonly slabs: readonly Slab[];
  readonly tables: readonly Table[];
  readonly bytes: number;
}

/** A run of a weight's rows that have one format. */
interface Section {
  readonly format: Format;
  readonly start: number;
  readonly end: number;
  readonly held?: HeldGrid;
}

function sectionsOf(weight: Weight, quant: Rounding): Section[] {
  const { kind, rows, sensitiveFrom = rows } = weight;
  if (kind === "vector") return [{ format: "vector", start: 0, end: rows }];
  if (staysInFloats(weight, quant)) return [{ format: "float", start: 0, end: rows }];
  if (quant === "int8") return [{ format: "q8", start: 0, end: rows }];
  return [
    { format: "q4", start: 0, end: sensitiveFrom },
    { format: "q8", start: sensitiveFrom, end: rows },
  ];
}

function heldSection(start: number, end: number, held: HeldGrid | undefined): Section {
  return { format: held?.bits === 4 ? "q4" : "q8", start, end, held };
}

/** A section for each run of sources that share a grid. Those that have none are rounded to 8 bits. */
function sectionsByGrid(weight: Weight, gridOf: (source: Source) => HeldGrid | undefined): Section[] {
  const sections: Section[] = [];
  for (const source of weight.sources) {
    const held = gridOf(source);
    const last = sections.at(-1);
    const start = last?.end ?? 0;
    if (last && sameGrid(last.held, held)) sections[sections.length - 1] = { ...last, end: start + source.rows };
    else sections.push(heldSection(start, start + source.rows, held));
  }
  return sections;
}

/** The sections of each of a unit's weights that keeps some of the file's numbers. */
function heldSectionsOf(
  manifest: Manifest,
  weights: readonly Weight[],
  { quant, kernels }: Storage,
): Map<Weight, Section[]> {
  if (quant === roundingOf(quant) || !manifest.quantisation) return new Map();
  const wanted = (grid: HeldGrid | undefined): HeldGrid | undefined =>
    quant === "auto" || grid?.bits === 4 ? grid : undefined;
  const matrices = weights.filter((weight) => weight.kind === "matrix" && !weight.unquantised);
  const stacks = matrices.filter(({ stack }) => stack);
  const entries = matrices.map((weight): [Weight, Section[]] => [
    weight,
    weight.stack
      ? [heldSection(0, weight.rows, wanted(expertsGridOf(manifest, weight, stacks, kernels)))]
      : sectionsByGrid(weight, (source) => wanted(heldGridOf(manifest, weight, source))),
  ]);
  return new Map(entries.filter(([, sections]) => sections.some(({ held }) => held)));
}

function slabCount(shapes: readonly PartShape[]): number {
  return Math.ceil(Math.max(...shapes.map(bytesIn)) / MAX_SLAB_BYTES);
}

/** One operator takes both of the experts' matrices, each whole, with one block size and no padding. */
function divides({ stack, columns }: Weight, block: number): boolean {
  return (stack?.widths ?? [columns]).every((width) => width % block === 0);
}

function widestBlock(weight: Weight): number {
  return WIDE_BLOCKS.find((columns) => divides(weight, columns)) ?? BLOCK;
}

function fastFormat(weight: Weight, format: Format, bytesFormat: Format): SlabFormat {
  // The experts' operator has no place to rotate what passes between its two products.
  return { format: format === "q8" ? bytesFormat : format, block: widestBlock(weight), rotated: !weight.stack };
}

function plainFormat(weight: Weight, format: Format, name: LayoutName, quant: Rounding, unit: Unit): SlabFormat {
  if (name === "gpu2" && hasWideGpuBlocks(weight, quant)) return { format, block: GPU_EXPERT_BLOCK, rotated: false };
  // The head's error reaches the logits with nothing after it to average it out.
  const widens = name.startsWith("cpu") && format === "q8" && unit !== "head";
  return { format, block: widens ? widestBlock(weight) : BLOCK, rotated: false };
}

function slabFormatOf(
  spec: ModelSpec,
  unit: Unit,
  name: LayoutName,
  quant: Rounding,
  weight: Weight,
  { format, held }: Section,
): SlabFormat {
  if (held) return { format, block: held.block, rotated: false, held };
  if (name !== "cpu2" || !gainsFromCpu2(spec, weight, quant)) return plainFormat(weight, format, name, quant, unit);
  const rescored = unit === "head" && spec.output.kind === "logits" && quant === "int4" && spec.hidden >= WIDE_HIDDEN;
  return fastFormat(weight, format, rescored ? "rescored" : "rows8");
}

export function layoutOf(model: Model, unit: Unit, storage: Storage): UnitLayout {
  const { spec, manifest } = model;
  const { kernels } = storage;
  const quant = roundingOf(storage.quant);
  const name = layoutNameOf(model, unit, storage);
  const weights = weightsOf(spec, unit);
  const keeping = heldSectionsOf(manifest, weights, storage);
  const slabs: Slab[] = [];
  const tables: Table[] = [];
  let size = 0;
  function reserve(bytes: number): number {
    const offset = size;
    size += Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    return offset;
  }
  const place = (shape: PartShape): Part => ({ ...shape, bytes: bytesIn(shape), offset: reserve(bytesIn(shape)) });

  for (const weight of weights) {
    if (weight.kind === "table") {
      const format = tableFormatOf(locate(manifest, weight.sources[0].tensor).encoding);
      const rowBytes = format.bytesOf(weight.columns);
      tables.push({ weight, format, rowBytes, offset: reserve(weight.rows * rowBytes) });
      continue;
    }
    const { stack } = weight;
    const sections = keeping.get(weight) ?? sectionsOf(weight, stack && !divides(weight, BLOCK) ? "none" : quant);
    for (const section of sections) {
      const { start, end, held } = section;
      const format = slabFormatOf(spec, unit, name, quant, weight, section);
      const shapesOf = (rows: number): PartShape[] => partShapesOf(weight, format, rows, kernels);
      const count = stack ? 1 : slabCount(shapesOf(end - start));
      const slabRows = Math.ceil((end - start) / count / ALIGNMENT) * ALIGNMENT;
      const order = held?.orderOf ? place({ type: "int32", dims: [weight.columns] }) : undefined;
      const wholes = name === "gpu2" ? shapesOf(end - start).map(place) : undefined;
      for (let firstRow = start; firstRow < end; firstRow += slabRows) {
        const rows = Math.min(slabRows, end - firstRow);
        const before = shapesOf(firstRow - start).map(bytesIn);
        const parts = shapesOf(rows).map((shape, index) =>
          wholes ? { ...shape, bytes: bytesIn(shape), offset: wholes[index].offset + before[index] } : place(shape),
        );
        slabs.push({ weight, ...format, firstRow, rows, parts, order });
      }
    }
  }
  return { unit, slabs, tables, bytes: size };
}
