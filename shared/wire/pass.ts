// Steps that carry an encoder's whole inputs, and chunks that carry a picture's features.
import { invalid } from "../errors.js";
import type { Pass, StepSequence } from "../generated/node_service.js";
import { readoutRows, readoutWidth } from "../model/parts/readout.js";
import { type Size, type Tower, tileBytesOf, tileRowsOf, tileTokensOf } from "../model/parts/tower.js";
import { type ModelSpec, outputWidthOf } from "../model/spec.js";
import { MAX_PASS_VALUES, type StepLimits } from "../step-limits.js";
import { sum } from "../sum.js";
import type { StepBounds } from "./step.js";
import { checkTokenIds } from "./tensor.js";

const NO_BYTES = Buffer.alloc(0);

export interface PassSize {
  /** Its hidden states are [rows, width]. */
  readonly rows: number;
  readonly width: number;
  /** The floats in its output, not counting any scalars. */
  readonly values: number;
}

export function isTile(pass: Pass | undefined): boolean {
  return pass?.pixels !== undefined;
}

/** The floats in a text's output, when that is made from `rows` of its tokens. A decoder gives one row. */
export function textValuesOf(spec: ModelSpec, rows: number): number {
  const { encoder, output } = spec;
  return (encoder && output.kind === "readout" ? readoutRows(output, rows) : 1) * outputWidthOf(spec);
}

export function passSizeOf({ tokens, pass }: StepSequence, spec: ModelSpec): PassSize {
  const { tower, hidden } = spec;
  if (tower && isTile(pass)) {
    const values = tileTokensOf(tower, pass?.size) * readoutWidth(tower.output, tower.hidden);
    return { rows: tileRowsOf(tower, pass?.size), width: tower.hidden, values };
  }
  return { rows: tokens.length, width: hidden, values: textValuesOf(spec, pass?.rows.length || tokens.length) };
}

/** Whether these passes may share a step. A lone pass is not held to `passRows`. */
export function fitOneStep(sizes: readonly PassSize[], { logitRows, passRows }: StepLimits): boolean {
  const paddedRows = sizes.length * Math.max(...sizes.map(({ rows }) => rows));
  const fewEnough = sizes.length === 1 || (sizes.length <= logitRows && paddedRows <= passRows);
  return fewEnough && sum(sizes.map(({ values }) => values)) <= MAX_PASS_VALUES;
}

/** The shape of the hidden states that cross a link. */
export function passStatesShape(sequences: readonly StepSequence[], spec: ModelSpec): number[] {
  const sizes = sequences.map((sequence) => passSizeOf(sequence, spec));
  return [sum(sizes.map(({ rows }) => rows)), sizes[0].width];
}

function checkText(tokens: readonly number[], { typeIds, rows }: Pass, spec: ModelSpec, contextTokens: number): void {
  if (!spec.encoder) throw invalid("this model reads no text as a pass");
  if (tokens.length === 0 || tokens.length > contextTokens) {
    throw invalid(`a pass has 1 to ${contextTokens} tokens, not ${tokens.length}`);
  }
  checkTokenIds(tokens, spec.vocabulary, "the step");
  const types = spec.input.types?.count ?? Infinity;
  if (![0, tokens.length].includes(typeIds.length) || typeIds.some((id) => id >= types)) {
    throw invalid("a pass has a type that the model knows for each token, or for none");
  }
  if (rows.length > tokens.length || rows.some((row) => row >= tokens.length)) {
    throw invalid("a pass's rows must be among its tokens");
  }
}

function checkTile({ pixels, size }: Pass, tower: Tower, onFirstNode: boolean): void {
  const { fit, side } = tower.preparation;
  const suits = ({ width, height }: Size): boolean =>
    fit.kind === "own" &&
    width * height <= side ** 2 &&
    [width, height].every((edge) => edge > 0 && edge % fit.unit === 0);
  if (size && !suits(size)) throw invalid(`this model takes no tile of ${size.width} × ${size.height}`);
  const bytes = tileBytesOf(tower, size);
  if (onFirstNode && pixels?.length !== bytes) throw invalid(`a tile has ${bytes} bytes, not ${pixels?.length}`);
}

/** Refuses a step of passes that would read outside a table, or take unbounded memory. */
export function checkPasses(
  sequences: readonly StepSequence[],
  spec: ModelSpec,
  { contextTokens, stepLimits }: StepBounds,
  onFirstNode: boolean,
): void {
  for (const { tokens, pass } of sequences) {
    if (!pass || isTile(pass) !== isTile(sequences[0].pass))
      throw invalid("this step must have only passes, of one kind");
    if (!pass.pixels) checkText(tokens, pass, spec, contextTokens);
    else if (!spec.tower) throw invalid("this model takes no pictures");
    else checkTile(pass, spec.tower, onFirstNode);
  }
  const sizes = sequences.map((sequence) => passSizeOf(sequence, spec));
  if (sizes.length === 0 || !fitOneStep(sizes, stepLimits))
    throw invalid(`a step cannot hold these ${sizes.length} passes`);
}

/** Refuses a chunk that asks for what the model does not do, or whose features do not match its rows. */
export function checkMedia(
  { tokens, media, pooled, sampling, targets }: StepSequence,
  spec: ModelSpec,
  onFirstNode: boolean,
): void {
  if (spec.output.kind === "logits" ? pooled : sampling || targets.length > 0) {
    throw invalid(`this model gives ${pooled ? "logits and not a vector" : "a vector and not logits"}`);
  }
  if (!media) return;
  const placeholders = spec.tower?.placeholders;
  if (!placeholders || (media.mutual && !placeholders.mutual)) throw invalid("this model takes no such picture");
  const hasFeatures = !onFirstNode || media.features.length === 4 * media.rows.length * spec.hidden;
  if (!hasFeatures || media.rows.some((row) => row >= tokens.length)) {
    throw invalid("a chunk's pictures must bring features for rows that are among its tokens");
  }
}

/** Only the first node needs pixels and features. */
export function withoutInputs(sequence: StepSequence): StepSequence {
  const { pass, media } = sequence;
  if (pass?.pixels) return { ...sequence, pass: { ...pass, pixels: NO_BYTES } };
  return media ? { ...sequence, media: { ...media, features: NO_BYTES } } : sequence;
}
