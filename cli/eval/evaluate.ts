// Loss and perplexity of a running ring.
import { z } from "zod";
import { invalid } from "../../shared/errors.js";
import { sum } from "../../shared/sum.js";
import { readDocuments } from "../documents.js";
import type { Scorer } from "./scorers.js";

const ROWS_PER_CALL = 8;

export interface Evaluation {
  readonly model: string;
  readonly documents: number;
  /** Tokens predicted: all but each document's first. */
  readonly tokens: number;
  readonly window: number;
  /** Nats per token. */
  readonly loss: number;
  readonly perplexity: number;
}

const textSchema = z.union(
  [z.string(), z.object({ text: z.string() }).transform(({ text }) => text)],
  'expected a "text" field',
);

export async function readTexts(file: string): Promise<string[]> {
  return (await readDocuments(file, textSchema, ["text"])).map(({ content }) => content);
}

/** A ring's context may depend on its free memory. This keeps a score from doing so too. */
const MAX_DEFAULT_WINDOW = 8191;

/** Documents are cut into windows that each predict `window` tokens; a window's last token begins the next. */
export async function evaluate(
  documents: readonly string[],
  scorer: Scorer,
  window = Math.min(scorer.maxWindow, MAX_DEFAULT_WINDOW),
): Promise<Evaluation> {
  if (window > scorer.maxWindow) {
    throw invalid(`--window ${window} is more than the ring's context allows, which is ${scorer.maxWindow}`);
  }
  const rows: number[][] = [];
  for (const document of documents) {
    const ids = await scorer.encode(document);
    for (let start = 0; start < ids.length - 1; start += window) rows.push(ids.slice(start, start + window + 1));
  }
  if (rows.length === 0) throw invalid("there is nothing to score: a document needs at least two tokens");

  let total = 0;
  for (let first = 0; first < rows.length; first += ROWS_PER_CALL) {
    total += await scorer.totalLoss(rows.slice(first, first + ROWS_PER_CALL));
  }
  const tokens = sum(rows.map((row) => row.length - 1));
  const loss = total / tokens;
  return { model: scorer.model, documents: documents.length, tokens, window, loss, perplexity: Math.exp(loss) };
}
