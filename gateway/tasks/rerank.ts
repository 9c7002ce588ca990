// Scores documents against a query, with a cross-encoder that reads each pair together.
import { framed } from "../../shared/text/frame.js";
import type { Encoder, TextInput } from "./encoder.js";
import { cutToFit, PAIR_READ_AHEAD, roomIn, tooLong } from "./fitting.js";
import { highest, sigmoid } from "./scores.js";

export interface RerankRequest {
  readonly query: string;
  readonly documents: readonly string[];
  /** What the client called the documents. */
  readonly field: string;
  /** Whether a pair that is too long for the model is cut, and not refused. */
  readonly truncate: boolean;
  /** Cuts each document, whatever `truncate` is. */
  readonly maxDocumentTokens?: number;
  /** The most tokens in a pair, if that is fewer than the model can read. */
  readonly maxPairTokens?: number;
}

export interface Ranking {
  /** Best first. */
  readonly results: readonly { readonly index: number; readonly logit: number; readonly score: number }[];
  /** The documents whose pairs were cut to fit. */
  readonly cut: readonly number[];
}

export async function rerank(encoder: Encoder, request: RerankRequest): Promise<Ranking> {
  const { tokenizer, contextTokens, signal } = encoder;
  const { field, truncate, maxDocumentTokens = Infinity, maxPairTokens = contextTokens } = request;
  const frame = await tokenizer.frame(2);
  const room = roomIn(frame, maxPairTokens, "truncate_prompt_tokens");
  const [query] = await tokenizer.encodeAll([request.query], PAIR_READ_AHEAD * room, signal);
  const documents = await tokenizer.encodeAll(request.documents, Math.max(room, query.ids.length), signal);

  const inputs: TextInput[] = [];
  const cut: number[] = [];
  for (const [index, document] of documents.entries()) {
    const ids = document.ids.slice(0, maxDocumentTokens);
    if (query.ids.length + ids.length > room) {
      const cure = "That counts the query too. Shorten them, or set 'truncate' to true to read only their beginnings.";
      if (!truncate) throw tooLong(`${field}[${index}]`, [query, { ...document, ids }], frame, maxPairTokens, cure);
      cut.push(index);
    }
    await encoder.pace(Math.min(room, query.ids.length + ids.length));
    inputs.push(framed(frame, ...cutToFit([query.ids, ids], room)));
  }
  const logits = (await encoder.run(inputs, field)).map(([logit]) => logit);
  const order = highest(logits, logits.length);
  return { results: order.map((index) => ({ index, logit: logits[index], score: sigmoid(logits[index]) })), cut };
}
