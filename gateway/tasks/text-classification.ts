// Labels for a text or a pair, as transformers' text-classification pipeline gives them.
import type { TextClassification } from "../../shared/model/purpose.js";
import { sum } from "../../shared/sum.js";
import { framed } from "../../shared/text/frame.js";
import type { Encoder, TextInput } from "./encoder.js";
import { cutToFit, PAIR_READ_AHEAD, roomIn, tooLong } from "./fitting.js";
import { highest, sigmoid, softmax } from "./scores.js";

/** What a label and its score take in a reply. */
const LABEL_BYTES = 128;

export interface ClassificationOptions {
  /** Default: all labels. */
  readonly topK?: number;
  /** Default: the model's. */
  readonly scoring?: TextClassification["scoring"];
  readonly truncate: boolean;
}

export interface ScoredLabel {
  readonly label: string;
  readonly score: number;
}

/** Each input is one text or two. Its labels come best first. */
export async function classifyTexts(
  encoder: Encoder,
  inputs: readonly (readonly string[])[],
  options: ClassificationOptions,
): Promise<ScoredLabel[][]> {
  const { tokenizer, contextTokens, signal, allowance } = encoder;
  const { labels, scoring: usualScoring } = encoder.purpose("text-classification");
  const { topK = labels.length, scoring = usualScoring, truncate } = options;
  allowance.take(inputs.length * Math.min(topK, labels.length) * LABEL_BYTES);
  const readAhead = inputs.some(({ length }) => length === 2) ? PAIR_READ_AHEAD : 1;
  const encoded = await tokenizer.encodeAll(inputs.flat(), readAhead * contextTokens, signal);

  const ready: TextInput[] = [];
  for (const [index, { length }] of inputs.entries()) {
    const texts = encoded.splice(0, length);
    const frame = await tokenizer.frame(length === 2 ? 2 : 1);
    const room = roomIn(frame, contextTokens);
    const tokens = sum(texts.map(({ ids }) => ids.length));
    if (tokens > room && !truncate) {
      const cure = "Shorten it, or set 'parameters.truncation' to true to read only its beginning.";
      throw tooLong(`inputs[${index}]`, texts, frame, contextTokens, cure);
    }
    await encoder.pace(tokens);
    const whole = texts.map(({ ids }) => ids);
    ready.push(framed(frame, ...cutToFit(whole, room)));
  }

  const results: ScoredLabel[][] = [];
  for (const logits of await encoder.run(ready, "inputs")) {
    await encoder.pace(4 * logits.length);
    const scores =
      scoring === "softmax" ? softmax(logits) : scoring === "sigmoid" ? Array.from(logits, sigmoid) : logits;
    results.push(highest(logits, topK).map((id) => ({ label: labels[id], score: scores[id] })));
  }
  return results;
}
