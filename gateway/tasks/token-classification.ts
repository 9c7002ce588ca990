// The named entities, or other labelled spans, in texts of any length.
import { invalid } from "../../shared/errors.js";
import type { Located } from "../../shared/text/build-tokenizer.js";
import { type Framed, framed, frameTokens } from "../../shared/text/frame.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { CodePoints } from "./code-points.js";
import type { Encoder } from "./encoder.js";
import { type Aggregation, type Entity, entitiesIn, type ScoredToken, withoutOverlaps } from "./entities.js";
import { roomIn, tooLong } from "./fitting.js";
import { softmax } from "./scores.js";
import { type Window, Windows } from "./windows.js";

/** What a token may come to take, as an entity of its own. */
const ENTITY_BYTES = 384;
/** What labelling a token costs, besides one unit for each label. */
const TOKEN_WORK = 16;

export interface TaggingOptions {
  readonly aggregation: Aggregation;
  readonly ignoredLabels: ReadonlySet<string>;
  /** The tokens that windows share. Absent: a text that needs more than one window is refused. */
  readonly stride?: number;
}

export interface FoundEntity extends Omit<Entity, "pieces"> {
  /** Its tokens, decoded. That need not be how the text spells it. */
  readonly word: string;
}

interface Reading {
  readonly text: string;
  readonly located: Located;
  readonly windows: readonly (Window & Framed)[];
}

function tokensIn(
  tokenizer: Tokenizer,
  text: CodePoints,
  { ids, starts, ends }: Located,
  window: Window & Framed,
  logits: Float32Array,
): ScoredToken[] {
  const labels = logits.length / window.ids.length;
  return ids.slice(window.from, window.to).map((id, at) => {
    const [index, start, end] = [window.starts[0] + at, starts[window.from + at], ends[window.from + at]];
    const place = { index, start, end, scores: softmax(logits.subarray(index * labels, (index + 1) * labels)) };
    if (id === tokenizer.unknownId) return { ...place, piece: text.slice(start, end), continuesWord: false };
    const piece = tokenizer.pieceOf(id);
    // transformers' rule for a subword. Next to punctuation, it disagrees with the tokenizer's own word boundaries.
    const continuesWord = tokenizer.marksSubwords
      ? [...piece].length !== end - start
      : start > 0 && !text.slice(start - 1, start + 1).includes(" ");
    return { ...place, piece, continuesWord };
  });
}

async function read(encoder: Encoder, texts: readonly string[], stride: number | undefined): Promise<Reading[]> {
  const { tokenizer, contextTokens, signal, allowance } = encoder;
  const frame = await tokenizer.frame(1);
  const room = roomIn(frame, contextTokens);
  const cutter = new Windows("parameters.stride");
  const readings: Reading[] = [];
  for (const [index, text] of texts.entries()) {
    const located = await tokenizer.locate(text, stride === undefined ? room : cutter.tokensLeft, signal);
    if (stride === undefined && located.ids.length > room) {
      const cure = "Set 'parameters.stride' to read it in windows that overlap by so many tokens.";
      throw tooLong(`inputs[${index}]`, [located], frame, contextTokens, cure);
    }
    const windows: (Window & Framed)[] = [];
    for (const { from, to } of cutter.cut(located.ids.length, room, stride ?? 0, frameTokens(frame))) {
      await encoder.pace(to - from);
      allowance.take((to - from) * ENTITY_BYTES);
      windows.push({ from, to, ...framed(frame, located.ids.slice(from, to)) });
    }
    readings.push({ text, located, windows });
  }
  return readings;
}

export async function classifyTokens(
  encoder: Encoder,
  texts: readonly string[],
  { aggregation, ignoredLabels, stride }: TaggingOptions,
): Promise<FoundEntity[][]> {
  if (stride !== undefined && aggregation === "none") {
    const message = `'parameters.stride' needs an 'aggregation_strategy' other than "none".`;
    throw invalid(message, { param: "parameters.stride", code: "invalid_value" });
  }
  const { tokenizer, signal } = encoder;
  const { labels } = encoder.purpose("token-classification");
  const readings = await read(encoder, texts, stride);
  const inputs = readings.flatMap(({ windows }) => windows);
  const outputs = await encoder.run(inputs, "inputs");

  const results: FoundEntity[][] = [];
  for (const { text, located, windows } of readings) {
    await encoder.pace(text.length);
    const codePoints = new CodePoints(text);
    const seen: Entity[] = [];
    for (const [at, logits] of outputs.splice(0, windows.length).entries()) {
      await encoder.pace(logits.length + TOKEN_WORK * windows[at].ids.length);
      const entities = entitiesIn(tokensIn(tokenizer, codePoints, located, windows[at], logits), labels, aggregation);
      seen.push(...entities.filter(({ label }) => !ignoredLabels.has(label)));
    }
    const entities = windows.length > 1 ? withoutOverlaps(seen) : seen;
    const pieces = entities.map((entity) => entity.pieces);
    const words = await tokenizer.join(pieces, signal);
    results.push(
      entities.map(({ label, score, index, start, end }, at) => ({ label, score, index, start, end, word: words[at] })),
    );
  }
  return results;
}
