// Cuts a picture into the tiles that a tower reads, with the roundings of transformers' image processors.
import { invalid } from "../errors.js";
import type { Fit, Preparation } from "../model/preparation.js";
import { type Bitmap, crop, type Size } from "./bitmap.js";
import { resample } from "./resample.js";

/** The tiles that come before the one of the whole picture. Both are 0 when that is the only one. */
export interface Grid {
  readonly rows: number;
  readonly columns: number;
  /** Of the whole picture's tile, where that is not the tower's square. */
  readonly size?: Size;
}

export interface Tiled {
  /** Each is [height, width, 3] bytes: the grid's, row by row, and then the whole picture. */
  readonly tiles: readonly Uint8Array[];
  readonly grid: Grid;
}

const NO_GRID: Grid = { rows: 0, columns: 0 };
/** Idefics3's processor never goes above this, whatever its settings say. */
const MAX_SCALED_EDGE = 4096;

/** The picture's shape with a longer edge of this length. `round` gets the other edge's, rounded down. */
function withLongerEdge({ width, height }: Size, edge: number, round: (edge: number) => number): Size {
  const aspect = width / height;
  if (width >= height) return { width: edge, height: Math.max(1, round(Math.trunc(edge / aspect))) };
  return { width: Math.max(1, round(Math.trunc(edge * aspect))), height: edge };
}

function scaledSize(size: Size, longestEdge: number): Size {
  const scaled = withLongerEdge(size, longestEdge, (edge) => edge + (edge % 2));
  return longestEdge > MAX_SCALED_EDGE ? withLongerEdge(scaled, MAX_SCALED_EDGE, (edge) => edge) : scaled;
}

/** As Python rounds. */
function halfToEven(value: number): number {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

function ownSizeOf({ width, height }: Size, { unit, leastPixels, mostPixels }: Extract<Fit, { kind: "own" }>): Size {
  const sized = (units: (edge: number) => number): Size => ({
    width: unit * units(width),
    height: unit * units(height),
  });
  const nearest = sized((edge) => halfToEven(edge / unit));
  if (nearest.width * nearest.height > mostPixels) {
    const shrink = Math.sqrt((width * height) / mostPixels);
    return sized((edge) => Math.max(1, Math.floor(edge / shrink / unit)));
  }
  if (nearest.width * nearest.height >= Math.max(1, leastPixels)) return nearest;
  const grow = Math.sqrt(Math.max(1, leastPixels) / (width * height));
  return sized((edge) => Math.ceil((edge * grow) / unit));
}

/** Needs only a picture's size, so its tokens can be counted before it is decoded. */
export function gridOf(size: Size, { fit, side }: Preparation): Grid {
  if (fit.kind === "own") {
    const own = ownSizeOf(size, fit);
    if (own.width * own.height <= side ** 2) return { ...NO_GRID, size: own };
    throw invalid(`a picture of ${size.width} × ${size.height} is too narrow for this model; crop it`);
  }
  if (fit.kind !== "tiles" || !fit.splits) return NO_GRID;
  const scaled = scaledSize(size, fit.longestEdge);
  const roundUp = (edge: number): number => Math.max(1, Math.ceil(edge / side)) * side;
  const { width, height } = withLongerEdge(scaled, roundUp(Math.max(scaled.width, scaled.height)), roundUp);
  return width > side || height > side ? { rows: height / side, columns: width / side } : NO_GRID;
}

export function tileCountOf({ rows, columns }: Grid): number {
  return rows * columns + 1;
}

function middleOf(bitmap: Bitmap, shortestEdge: number, { side, filter }: Preparation): Bitmap {
  const shorter = Math.min(bitmap.width, bitmap.height);
  const [width, height] = [bitmap.width, bitmap.height].map((edge) => Math.trunc((shortestEdge * edge) / shorter));
  const [left, top] = [width, height].map((edge) => Math.floor((edge - side) / 2));
  return resample(bitmap, { width, height }, filter, { left, top, width: side, height: side });
}

export function cutIntoTiles(bitmap: Bitmap, preparation: Preparation): Tiled {
  const { fit, side, filter } = preparation;
  const square = { width: side, height: side };
  const grid = gridOf(bitmap, preparation);
  if (grid.size) return { tiles: [resample(bitmap, grid.size, filter).pixels], grid };
  if (fit.kind === "crop") return { tiles: [middleOf(bitmap, fit.shortestEdge, preparation).pixels], grid };
  const scaled = fit.kind === "tiles" ? resample(bitmap, scaledSize(bitmap, fit.longestEdge), filter) : bitmap;
  if (grid.rows === 0) return { tiles: [resample(scaled, square, filter).pixels], grid };

  const whole = resample(scaled, { width: grid.columns * side, height: grid.rows * side }, filter);
  const parts = Array.from({ length: grid.rows * grid.columns }, (_, tile) =>
    crop(whole, { ...square, left: (tile % grid.columns) * side, top: Math.floor(tile / grid.columns) * side }),
  );
  return { tiles: [...parts, resample(whole, square, filter)].map(({ pixels }) => pixels), grid };
}
