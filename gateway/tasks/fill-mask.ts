// The likeliest tokens for each mask in a text, as transformers' fill-mask pipeline gives them.
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { MAX_PASS_VALUES } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import { framed } from "../../shared/text/frame.js";
import type { Encoder } from "./encoder.js";
import { roomIn, tooLong } from "./fitting.js";
import type { Masking } from "./masking.js";
import { highest, softmax } from "./scores.js";

/** Each candidate comes with its whole text, so one request's may have this many tokens in all. */
const MAX_SEQUENCE_TOKENS = 2 ** 23;
const TOKEN_BYTES = 32;
/** Candidates are decoded about this many tokens at a time. */
const TOKENS_AT_ONCE = 8192;

export interface FillOptions {
  readonly topK: number;
  /** Only these are candidates. Their scores are still shares of the whole vocabulary. */
  readonly targets?: readonly string[];
}

export interface Candidate {
  readonly score: number;
  readonly token: number;
  readonly token_str: string;
  readonly sequence: string;
}

interface MaskedText {
  readonly ids: readonly number[];
  /** Where its masks are. */
  readonly rows: readonly number[];
}

async function read(encoder: Encoder, texts: readonly string[], { maskId }: Masking): Promise<MaskedText[]> {
  const { tokenizer, contextTokens, signal } = encoder;
  if (maskId === undefined) throw invalid("This model's tokenizer has no mask token.", { param: "model" });
  const frame = await tokenizer.frame(1);
  const room = roomIn(frame, contextTokens);
  const masked: MaskedText[] = [];
  for (const [index, text] of (await tokenizer.encodeAll(texts, room, signal)).entries()) {
    const param = `inputs[${index}]`;
    if (text.ids.length > room) throw tooLong(param, [text], frame, contextTokens, "Shorten it.");
    await encoder.pace(text.ids.length);
    const { ids } = framed(frame, text.ids);
    const rows = [...ids.keys()].filter((row) => ids[row] === maskId);
    if (rows.length === 0) {
      const message = `'${param}' has no mask. This model's is ${quote(tokenizer.pieceOf(maskId))}.`;
      throw invalid(message, { param, code: "invalid_value" });
    }
    masked.push({ ids, rows });
  }
  return masked;
}

/** A target that is not in the vocabulary stands for its first token. */
async function idsOfTargets({ tokenizer, text, signal }: Encoder, targets: readonly string[]): Promise<number[]> {
  const encoded = await tokenizer.encodeAll(targets, 1, signal);
  const ids = tokenizer.idsOf(targets).map((id, index) => {
    const first = id ?? encoded[index].ids.at(0);
    if (first !== undefined && first < text.vocabulary) return first;
    const param = `parameters.targets[${index}]`;
    throw invalid(`'${param}' gives no token that the model has.`, { param, code: "invalid_value" });
  });
  return [...new Set(ids)];
}

/** Each mask's logits, in order. A text with more masks than one pass can give is read several times. */
async function logitsOf(encoder: Encoder, texts: readonly MaskedText[]): Promise<Float32Array[]> {
  const { vocabulary } = encoder.text;
  const inGroups = <Group>(count: number, size: number, take: (from: number, to: number) => Group): Group[] =>
    Array.from({ length: Math.ceil(count / size) }, (_, at) => take(at * size, (at + 1) * size));
  const masksAtOnce = Math.max(1, Math.floor(MAX_PASS_VALUES / vocabulary));
  const passes = texts.flatMap(({ ids, rows }) =>
    inGroups(rows.length, masksAtOnce, (from, to) => ({ ids, rows: rows.slice(from, to) })),
  );
  const outputs = await encoder.run(passes, "inputs");
  return outputs.flatMap((values) => inGroups(values.length, vocabulary, (from, to) => values.subarray(from, to)));
}

async function describe(
  encoder: Encoder,
  { padId, tidy }: Masking,
  { ids, rows }: MaskedText,
  row: number,
  tokens: readonly number[],
  scores: Float64Array,
): Promise<Candidate[]> {
  const { tokenizer, signal } = encoder;
  // With several masks the others must still show, and so the rest of the special tokens do.
  const shows = (id: number): boolean => (rows.length === 1 ? !tokenizer.isSpecial(id) : id !== padId);
  const piecesOf = (some: readonly number[]): string[] => some.filter(shows).map((id) => tokenizer.pieceOf(id));
  const [before, after] = [piecesOf(ids.slice(0, row)), piecesOf(ids.slice(row + 1))];
  const candidates: Candidate[] = [];
  while (candidates.length < tokens.length) {
    const some = tokens.slice(candidates.length, candidates.length + Math.ceil(TOKENS_AT_ONCE / ids.length));
    const lists = some.flatMap((token) => [[tokenizer.pieceOf(token)], before.concat(piecesOf([token]), after)]);
    const texts = (await tokenizer.join(lists, signal)).map(tidy);
    for (const [at, token] of some.entries()) {
      candidates.push({ score: scores[token], token, token_str: texts[2 * at], sequence: texts[2 * at + 1] });
    }
  }
  return candidates;
}

/** For each text and each of its masks, the candidates, best first. */
export async function fillMasks(
  encoder: Encoder,
  masking: Masking,
  texts: readonly string[],
  { topK, targets }: FillOptions,
): Promise<Candidate[][][]> {
  const masked = await read(encoder, texts, masking);
  const allowed = targets && (await idsOfTargets(encoder, targets));
  const each = Math.min(topK, allowed?.length ?? encoder.text.vocabulary);
  const sequenceTokens = each * sum(masked.map(({ ids, rows }) => ids.length * rows.length));
  if (sequenceTokens > MAX_SEQUENCE_TOKENS) {
    const message = `The reply's sequences would come to ${sequenceTokens} tokens, and may have ${MAX_SEQUENCE_TOKENS}. Lower 'parameters.top_k', or send less at once.`;
    throw invalid(message, { param: "parameters.top_k", code: "reply_too_large" });
  }
  encoder.allowance.take(sequenceTokens * TOKEN_BYTES);

  const allLogits = await logitsOf(encoder, masked);
  const results: Candidate[][][] = [];
  for (const text of masked) {
    const masks: Candidate[][] = [];
    for (const [at, logits] of allLogits.splice(0, text.rows.length).entries()) {
      await encoder.pace(logits.length);
      const scores = softmax(logits);
      const best = highest(allowed?.map((id) => scores[id]) ?? scores, each).map((place) => allowed?.[place] ?? place);
      masks.push(await describe(encoder, masking, text, text.rows[at], best, scores));
    }
    results.push(masks);
  }
  return results;
}
