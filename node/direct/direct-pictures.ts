// The pictures of a direct call: in a prompt, and as the tiles that later shards must know of.
import { invalid, RingletError } from "../../shared/errors.js";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import { type Pictures, StepSequence, type Tensor } from "../../shared/generated/node_service.js";
import { tileTokensOf } from "../../shared/model/parts/tower.js";
import { asOneTile } from "../../shared/model/preparation.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { MAX_PICTURES } from "../../shared/pictures/limits.js";
import { PictureText } from "../../shared/pictures/placeholders.js";
import type { PictureReader } from "../../shared/pictures/reader.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import type { TileSpan } from "../../shared/wire/media.js";
import type { LoadedLayers } from "../stage/loaded-layers.js";

/** Resolves with the tower's features for a tile. */
export type EncodeTile = (pixels: Uint8Array) => Promise<Float32Array>;

export interface PicturePrompt {
  /** With each marker replaced by its picture's placeholders. */
  readonly text: string;
  /** Decodes and encodes the pictures. `ids` are those of `text`. */
  spansIn(ids: readonly number[], encodeTile: EncodeTile): Promise<TileSpan[]>;
}

/** Reads only the pictures' headers, so that a prompt which cannot fit is refused before the tower runs. */
export async function withPictures(
  prompt: string,
  { files, lowDetail }: Pictures,
  { tower }: ModelSpec,
  tokenizer: Tokenizer,
  reader: PictureReader,
): Promise<PicturePrompt> {
  if (!tower?.placeholders) throw new RingletError("precondition", "this model takes no pictures");
  if (tower.preparation.fit.kind === "own") {
    throw new RingletError("precondition", "this model takes pictures only through its gateway's HTTP API");
  }
  if (files.length > MAX_PICTURES) throw invalid(`a prompt may have ${MAX_PICTURES} pictures, not ${files.length}`);
  const preparation = lowDetail ? asOneTile(tower.preparation) : tower.preparation;
  const writer = new PictureText(tower.placeholders, tower, tokenizer);
  const grids = await Promise.all(files.map((file) => reader.gridOf(file, preparation)));
  return {
    text: writer.expand(prompt, grids),
    async spansIn(ids, encodeTile) {
      const spans = writer.tilesIn(ids, grids);
      const features: Float32Array[] = [];
      for (const file of files) {
        const { tiles } = await reader.tilesOf(file, preparation);
        features.push(...(await Promise.all(tiles.map(encodeTile))));
      }
      return spans.map((span, index) => ({ ...span, features: features[index] }));
    },
  };
}

/** For a node that holds the whole tower. */
export async function encodeLocally(loaded: LoadedLayers, pixels: Uint8Array): Promise<Float32Array> {
  const { value } = await loaded.runStep([StepSequence.create({ pass: { pixels: bytesOf(pixels) } })], undefined);
  const [result] = "results" in value ? value.results : [];
  if (!result?.values || result.failure) throw invalid(result?.failure ?? "this node does not hold the whole tower");
  return decodeFloats(result.values, "F32");
}

/** The tiles that an earlier shard's reply marks. They need no features, which are already in the hidden states. */
export function markedSpans({ mutualTiles }: Tensor, tokens: number, { tower }: ModelSpec): TileSpan[] {
  const starts = mutualTiles?.starts ?? [];
  if (starts.length === 0) return [];
  if (!tower?.placeholders?.mutual) throw invalid("the tensor marks tiles, but this model has none that need it");
  const length = tileTokensOf(tower);
  if (starts.some((start, index) => start + length > (starts[index + 1] ?? tokens))) {
    throw invalid(`the tensor's tiles, of ${length} tokens each, must be in order and among its ${tokens} tokens`);
  }
  return starts.map((start) => ({ start, tokens: length, mutual: true, features: new Float32Array() }));
}

export function withMarks(tensor: Tensor, spans: readonly TileSpan[]): Tensor {
  const starts = spans.filter(({ mutual }) => mutual).map(({ start }) => start);
  return starts.length > 0 ? { ...tensor, mutualTiles: { starts } } : tensor;
}
