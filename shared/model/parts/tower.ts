import type { Preparation } from "../preparation.js";
import type { Linear, Weight, WeightList } from "../weight-list.js";
import type { PlainBlock } from "./block.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";
import { type Readout, readoutRows } from "./readout.js";

export const CHANNELS = 3;

export interface Size {
  readonly width: number;
  readonly height: number;
}

/** From a tile's pixels to the first hidden states. */
export interface Patches {
  /** The edge of a patch, in pixels. */
  readonly side: number;
  readonly module: string;
  readonly bias: boolean;
  /** Set when the convolution spans this many frames of a video, all of which a picture stands for. */
  readonly frames?: number;
  readonly positionsModule: string;
  /** Set when the learned positions are a square with this edge, which is stretched over each tile. */
  readonly positionsSide?: number;
  /** A learned row that goes before the patches. */
  readonly classTensor?: string;
  readonly norm?: Norm;
}

/** How a picture stands in a prompt. The tower's output replaces the embeddings of its `token`s. */
export interface Placeholders {
  readonly token: number;
  /**
   * - `bare`: the template writes `token`, which is repeated.
   * - `framed`: it writes `start`, which becomes a blank line, `start`, the tokens, `end` and a blank line.
   * - `grid`: it writes `token`, which becomes each tile under a tag for its row and column, and then the whole picture.
   */
  readonly markup:
    | { readonly kind: "bare" | "grid" }
    | { readonly kind: "framed"; readonly start: number; readonly end: number };
  /** Whether a tile's tokens all see each other in the text model, later ones included. */
  readonly mutual: boolean;
}

/** An encoder of pictures. It reads tiles, of which a picture has one or more. They are square unless a size is given. */
export interface Tower {
  readonly preparation: Preparation;
  readonly input: Patches;
  readonly blocks: readonly PlainBlock[];
  readonly blocksModule: string;
  readonly hidden: number;
  readonly output: Readout;
  /** Whether the class row is left out of the output. */
  readonly dropsClass?: boolean;
  /** Absent when pictures are compared with texts, and not put into them. */
  readonly placeholders?: Placeholders;
}

export interface PatchWeights {
  readonly projection: Linear;
  readonly positions: Weight;
  readonly classRow?: Weight;
  readonly norm?: NormWeights;
}

/** Patches along one edge of a tile. */
export function gridSideOf({ preparation, input }: Pick<Tower, "preparation" | "input">): number {
  return Math.floor(preparation.side / input.side);
}

/** A tile's patches, across and down. */
export function patchGridOf(tower: Tower, size?: Size): Size {
  const { side } = tower.input;
  return size
    ? { width: size.width / side, height: size.height / side }
    : { width: gridSideOf(tower), height: gridSideOf(tower) };
}

/** The rows of hidden states that one tile has. */
export function tileRowsOf(tower: Tower, size?: Size): number {
  const { width, height } = patchGridOf(tower, size);
  return width * height + (tower.input.classTensor ? 1 : 0);
}

/** The rows of output that one tile gives: in a prompt, its tokens. */
export function tileTokensOf(tower: Tower, size?: Size): number {
  return readoutRows(tower.output, tileRowsOf(tower, size) - (tower.dropsClass ? 1 : 0));
}

export function tileBytesOf({ preparation }: Tower, size?: Size): number {
  return CHANNELS * (size ? size.width * size.height : preparation.side ** 2);
}

export function declarePatches(list: WeightList, tower: Tower): PatchWeights {
  const { hidden } = tower;
  const { side, frames = 1, module, bias, positionsModule, positionsSide, classTensor, norm } = tower.input;
  const vector = (name: string, tensor: string, rows: number): Weight =>
    list.vector(name, tensor, rows, { anyShape: true });
  const kernel = [{ tensor: `${module}.weight`, rows: hidden }];
  return {
    projection: {
      // A convolution whose stride is its size is a product with each patch.
      matrix: list.add("patches", "matrix", kernel, CHANNELS * frames * side ** 2, {
        anyShape: true,
        unquantised: true,
      }),
      bias: bias ? vector("patches.bias", `${module}.bias`, hidden) : undefined,
    },
    positions: vector(
      "positions",
      `${positionsModule}.weight`,
      (positionsSide ? positionsSide ** 2 : tileRowsOf(tower)) * hidden,
    ),
    classRow: classTensor ? vector("class", classTensor, hidden) : undefined,
    norm: norm && declareNorm(list, "norm", norm, hidden),
  };
}
