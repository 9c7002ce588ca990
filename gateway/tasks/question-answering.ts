// The spans of a context that answer a question, as the pipeline of transformers 4.57 finds them.
import { invalid } from "../../shared/errors.js";
import type { Located } from "../../shared/text/build-tokenizer.js";
import { type Framed, framed } from "../../shared/text/frame.js";
import { CodePoints } from "./code-points.js";
import type { Encoder } from "./encoder.js";
import { roomIn, tooLong } from "./fitting.js";
import { highest, softmax } from "./scores.js";
import { type Window, Windows } from "./windows.js";

const USUAL_WINDOW_TOKENS = 384;
const USUAL_OVERLAP_TOKENS = 128;
/** What a context's token takes while its place is kept, and what a candidate takes besides its text. */
const TOKEN_BYTES = 64;
const CANDIDATE_BYTES = 128;

export interface Question {
  readonly question: string;
  readonly context: string;
}

export interface AnsweringOptions {
  readonly topK: number;
  readonly maxAnswerTokens: number;
  readonly maxQuestionTokens?: number;
  readonly windowTokens?: number;
  readonly overlapTokens?: number;
  /** Whether the empty answer competes with the others. */
  readonly mayBeUnanswerable: boolean;
  readonly alignToWords: boolean;
}

export interface Answer {
  readonly answer: string;
  score: number;
  /** In code points. */
  readonly start: number;
  readonly end: number;
}

interface Reading {
  readonly context: string;
  readonly located: Located;
  readonly windows: readonly (Window & Framed)[];
}

function windowTokensOf({ contextTokens }: Encoder, { windowTokens }: AnsweringOptions): number {
  if (windowTokens === undefined) return Math.min(contextTokens, USUAL_WINDOW_TOKENS);
  if (windowTokens <= contextTokens) return windowTokens;
  const message = `Invalid 'parameters.max_seq_len': this model reads at most ${contextTokens} tokens at once, not ${windowTokens}.`;
  throw invalid(message, { param: "parameters.max_seq_len", code: "integer_above_max_value" });
}

async function read(encoder: Encoder, questions: readonly Question[], options: AnsweringOptions): Promise<Reading[]> {
  const { tokenizer, signal, allowance } = encoder;
  const windowTokens = windowTokensOf(encoder, options);
  const frame = await tokenizer.frame(2);
  const pairRoom = roomIn(frame, windowTokens, "parameters.max_seq_len");
  const texts = questions.map(({ question }) => question);
  const cutter = new Windows("parameters.doc_stride");
  const readings: Reading[] = [];
  for (const [index, question] of (await tokenizer.encodeAll(texts, pairRoom, signal)).entries()) {
    const asked = question.ids.slice(0, options.maxQuestionTokens);
    const room = pairRoom - asked.length;
    if (room <= 0) {
      const cure = "That leaves no room for the context. Shorten it, or set 'parameters.max_question_len' to cut it.";
      throw tooLong(`inputs[${index}].question`, [question], frame, windowTokens, cure);
    }
    const { context } = questions[index];
    const located = await tokenizer.locate(context, cutter.tokensLeft, signal);
    if (asked.length === 0 || located.ids.length === 0) {
      const param = `inputs[${index}].${asked.length === 0 ? "question" : "context"}`;
      throw invalid(`'${param}' must not be empty.`, { param, code: "invalid_value" });
    }
    const usual = Math.min(Math.floor(windowTokens / 2), USUAL_OVERLAP_TOKENS);
    // transformers fails when a long question leaves less room than its default overlap.
    const overlap = options.overlapTokens ?? (usual < room ? usual : Math.floor(room / 2));
    const windows: (Window & Framed)[] = [];
    for (const { from, to } of cutter.cut(located.ids.length, room, overlap, windowTokens - room)) {
      await encoder.pace(asked.length + to - from);
      allowance.take((to - from) * TOKEN_BYTES);
      windows.push({ from, to, ...framed(frame, asked, located.ids.slice(from, to)) });
    }
    readings.push({ context, located, windows });
  }
  return readings;
}

/**
 * The chance that the answer starts (`edge` 0) or ends (`edge` 1) at each token. The first is for the opening special
 * token, which stands for no answer, and the rest are for the context's tokens.
 */
function chancesOf(logits: Float32Array, { from, to, starts }: Window & Framed, edge: 0 | 1): Float64Array {
  const rows = Array.from({ length: 1 + to - from }, (_, at) => (at === 0 ? 0 : starts[1] + at - 1));
  return softmax(rows.map((row) => logits[2 * row + edge]));
}

/** The likeliest spans, as the places of their first and last tokens. */
function bestSpans(
  starts: Float64Array,
  ends: Float64Array,
  maxTokens: number,
  count: number,
): { first: number; last: number; score: number }[] {
  const width = Math.min(maxTokens, starts.length);
  const scores = new Float64Array(starts.length * width).fill(-1);
  for (let first = 0; first < starts.length; first++) {
    for (let last = first; last < Math.min(first + width, ends.length); last++) {
      scores[first * width + last - first] = starts[first] * ends[last];
    }
  }
  return highest(scores, count)
    .filter((at) => scores[at] >= 0)
    .map((at) => {
      const first = Math.floor(at / width);
      return { first, last: first + (at % width), score: scores[at] };
    });
}

/** The furthest token of the same word, in one direction and within the window. */
function edgeOfWord({ words }: Located, { from, to }: Window, token: number, step: -1 | 1): number {
  let edge = token;
  while (edge + step >= from && edge + step < to && words[edge + step] === words[token]) edge += step;
  return edge;
}

async function answersIn(
  encoder: Encoder,
  { context, located, windows }: Reading,
  outputs: readonly Float32Array[],
  { topK, maxAnswerTokens, mayBeUnanswerable, alignToWords }: AnsweringOptions,
): Promise<Answer[]> {
  await encoder.pace(context.length);
  const text = new CodePoints(context);
  // Spans that read the same are one answer, at the first one's place and with the sum of their scores.
  const byText = new Map<string, Answer>();
  let noAnswer = 1;
  for (const [index, window] of windows.entries()) {
    await encoder.pace(window.ids.length * Math.min(maxAnswerTokens, window.ids.length));
    const [starts, ends] = [chancesOf(outputs[index], window, 0), chancesOf(outputs[index], window, 1)];
    noAnswer = Math.min(noAnswer, starts[0] * ends[0]);
    // Several spans may widen to the same words.
    const wanted = alignToWords ? 2 * topK + 10 : topK;
    for (const { first, last, score } of bestSpans(starts.subarray(1), ends.subarray(1), maxAnswerTokens, wanted)) {
      const widened = (token: number, step: -1 | 1): number =>
        alignToWords ? edgeOfWord(located, window, window.from + token, step) : window.from + token;
      const [start, end] = [located.starts[widened(first, -1)], located.ends[widened(last, 1)]];
      const answer = text.slice(start, end);
      encoder.allowance.take(CANDIDATE_BYTES + 2 * answer.length);
      await encoder.pace(CANDIDATE_BYTES + answer.length);
      const key = answer.toLowerCase();
      const same = byText.get(key);
      if (same) same.score += score;
      else byText.set(key, { answer, score, start, end });
    }
  }
  const answers = [...byText.values()];
  if (mayBeUnanswerable) answers.push({ answer: "", score: noAnswer, start: 0, end: 0 });
  const scores = answers.map(({ score }) => score);
  return highest(scores, topK).map((at) => answers[at]);
}

/** Each question's answers, best first. */
export async function answerQuestions(
  encoder: Encoder,
  questions: readonly Question[],
  options: AnsweringOptions,
): Promise<Answer[][]> {
  const readings = await read(encoder, questions, options);
  const inputs = readings.flatMap(({ windows }) => windows);
  const outputs = await encoder.run(inputs, "inputs");
  const results: Answer[][] = [];
  for (const reading of readings) {
    results.push(await answersIn(encoder, reading, outputs.splice(0, reading.windows.length), options));
  }
  return results;
}
