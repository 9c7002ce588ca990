// Scores labels against pictures, with a model that embeds both: CLIP or SigLIP.
import { invalid } from "../../shared/errors.js";
import { framed } from "../../shared/text/frame.js";
import { encodeInTurn, type Picture } from "../pictures/picture-encoder.js";
import type { Encoder, TextInput } from "./encoder.js";
import { roomIn, tooLong } from "./fitting.js";
import { highest, normalise, sigmoid, softmax } from "./scores.js";

const FIELD = "parameters.candidate_labels";
/** Python's `string.punctuation`. */
const PUNCTUATION = /[!-/:-@[-`{-~]/g;

export interface ImageClassificationRequest {
  readonly pictures: readonly Picture[];
  readonly labels: readonly string[];
  /** Has `{}` where a label goes. */
  readonly template: string;
  /** All that the model was trained to read, whatever its context is here. */
  readonly positions: number;
}

/** SigLIP's tokenizer removes all punctuation, but the tokenizer.json that is published with it leaves `/`, `<` and `>`. */
async function cleanerFor({ tokenizer, signal }: Encoder): Promise<(text: string) => string> {
  const [bare, punctuated] = await tokenizer.encodeAll(["a", "a!"], 8, signal);
  return String(bare.ids) === String(punctuated.ids) ? (text) => text.replace(PUNCTUATION, "") : (text) => text;
}

/** The model reads the last token of each. That is SigLIP's padding, or CLIP's first end token. */
async function inputsOf(encoder: Encoder, request: ImageClassificationRequest): Promise<TextInput[]> {
  const { tokenizer, contextTokens, text, signal } = encoder;
  const { labels, template, positions } = request;
  const { padsText } = encoder.purpose("zero-shot-image-classification");
  if (padsText && contextTokens < positions) {
    const message = `This model pads each label to ${positions} tokens, but is served with a context of ${contextTokens}. Load it with its own.`;
    throw invalid(message, { param: "model", code: "context_length_exceeded" });
  }
  const frame = await tokenizer.frame(1);
  const room = roomIn(frame, contextTokens);
  const clean = await cleanerFor(encoder);
  const [before, after] = template.split("{}").map(clean);
  const texts = labels.map((label) => before + clean(label) + after);
  const padding = tokenizer.idOf(text.specialTokens.pad_token ?? "");
  return (await tokenizer.encodeAll(texts, room, signal)).map((beginning, index) => {
    if (!padsText && beginning.ids.length > room)
      throw tooLong(`${FIELD}[${index}]`, [beginning], frame, contextTokens, "Shorten it, or the template.");
    const { ids } = framed(frame, beginning.ids.slice(0, room));
    const end = ids[ids.length - 1];
    if (padsText) return { ids: ids.concat(Array(positions - ids.length).fill(padding ?? end)) };
    return { ids: ids.slice(0, ids.indexOf(end) + 1) };
  });
}

function dot(a: Float32Array, b: Float32Array): number {
  let total = 0;
  for (let at = 0; at < a.length; at++) total += a[at] * b[at];
  return total;
}

/** For each picture, every label with its score, best first. */
export async function classifyPictures(
  encoder: Encoder,
  request: ImageClassificationRequest,
): Promise<{ label: string; score: number }[][]> {
  const { dimensions, scoring } = encoder.purpose("zero-shot-image-classification");
  const inputs = await inputsOf(encoder, request);
  const encodings = await encodeInTurn(request.pictures);
  const [outputs, ...pictures] = await Promise.all([
    encoder.run(inputs, FIELD),
    ...encodings.map(({ features }) => features),
  ]);
  const [logScale, bias = 0] = outputs[0].subarray(dimensions);
  const texts = outputs.map((output) => normalise(output.subarray(0, dimensions)));

  const results = [];
  for (const [features] of pictures) {
    await encoder.pace(texts.length * dimensions);
    // Copied, because the picture cache owns the features.
    const picture = normalise(features.slice());
    const logits = texts.map((text) => Math.exp(logScale) * dot(picture, text) + bias);
    const scores = scoring === "softmax" ? softmax(logits) : logits.map(sigmoid);
    results.push(highest(scores, scores.length).map((at) => ({ label: request.labels[at], score: scores[at] })));
  }
  return results;
}
