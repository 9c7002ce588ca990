import { invalid } from "../errors.js";
import type { Sampling, SequenceResult, Step, StepSequence } from "../generated/node_service.js";
import { pagesFor, ZERO_PAGE } from "../page-ledger.js";
import { MAX_TOP_LOGPROBS, type StepLimits } from "../step-limits.js";
import { sum } from "../sum.js";
import { ROPE_AXES } from "./media.js";
import { checkTail, type TailBounds } from "./tail.js";
import { checkTokenIds } from "./tensor.js";

export interface StepBounds extends TailBounds {
  /** The ring's pages are 1 to this. */
  readonly pages: number;
  readonly contextTokens: number;
  readonly vocabulary: number;
  readonly stepLimits: StepLimits;
  /** The fingerprints of the loaded adapters. */
  readonly adapters?: readonly string[];
}

export function tokensIn(step: Step): number {
  return sum(step.sequences.map(({ tokens }) => tokens.length));
}

export function logitRowsIn({ targets, sampling, pooled }: StepSequence): number {
  return Math.max(targets.length, sampling ? 1 + sampling.extraRows : 0, pooled ? 1 : 0);
}

function checkSampling(sampling: Sampling, { vocabulary, contextTokens }: StepBounds): void {
  const { temperature, topP, minP, frequencyPenalty, presencePenalty, repetitionPenalty, biases, history } = sampling;
  const numbers = [
    temperature,
    frequencyPenalty,
    presencePenalty,
    repetitionPenalty,
    ...biases.map(({ bias }) => bias),
  ];
  const inRange = temperature >= 0 && topP >= 0 && topP <= 1 && minP >= 0 && minP <= 1;
  if (!inRange || !numbers.every(Number.isFinite) || history.length > contextTokens) {
    throw invalid("a step's sampling settings are out of range");
  }
  for (const ids of [history, sampling.suppressed, biases.map(({ token }) => token)])
    checkTokenIds(ids, vocabulary, "sampling");
}

function checkSequence(sequence: StepSequence, bounds: StepBounds): void {
  const { position, tokens, pages, targets, sampling } = sequence;
  const end = position + tokens.length;
  if (tokens.length === 0 || logitRowsIn(sequence) > tokens.length) {
    throw invalid("a sequence must bring at least one token, and no more rows of logits than tokens");
  }
  if (sequence.adapter !== undefined && !bounds.adapters?.includes(sequence.adapter)) {
    throw invalid("a sequence names an adapter that this epoch does not have");
  }
  if (sequence.ahead && tokens.length > 1) throw invalid("a sequence that is sent ahead brings one token");
  if (end > bounds.contextTokens) throw invalid(`position ${end} is beyond the context of ${bounds.contextTokens}`);
  const needed = pagesFor(end, bounds.pageTokens);
  if (pages.length !== needed) throw invalid(`${end} tokens take ${needed} pages, but the table has ${pages.length}`);
  const stray = pages.find((page) => page === ZERO_PAGE || page > bounds.pages);
  if (stray !== undefined) throw invalid(`page ${stray} is outside the pool's pages, 1 to ${bounds.pages}`);
  if (sequence.ropePositions && sequence.ropePositions.values.length !== ROPE_AXES * tokens.length) {
    throw invalid(`a sequence has ${ROPE_AXES} rope positions for each token, or none`);
  }
  checkTail(sequence.tail?.values ?? [], position, end, bounds);
  checkTokenIds([...tokens, ...targets], bounds.vocabulary, "the step");
  if ((sequence.topLogprobs ?? 0) > MAX_TOP_LOGPROBS) throw invalid(`top_logprobs may be ${MAX_TOP_LOGPROBS} at most`);
  if (sampling) checkSampling(sampling, bounds);
}

/** Refuses a step that would read or write outside the pool, or take unbounded memory. */
export function checkStep(step: Step, bounds: StepBounds): void {
  const { stepTokens, logitRows } = bounds.stepLimits;
  const tokens = tokensIn(step);
  if (tokens === 0 || tokens > stepTokens) throw invalid(`a step has 1 to ${stepTokens} tokens, not ${tokens}`);
  const rows = sum(step.sequences.map(logitRowsIn));
  if (rows > logitRows) throw invalid(`a step has at most ${logitRows} rows of logits, not ${rows}`);
  for (const sequence of step.sequences) checkSequence(sequence, bounds);
}

function answersSequence(result: SequenceResult, sent: StepSequence, vocabulary: number): boolean {
  if (result.id !== sent.id || result.generation !== sent.generation) return false;
  if (result.failure) return true;
  if (sent.pass || sent.pooled) return result.values !== undefined && result.values.length % 4 === 0;
  const counted =
    result.tokens.length === (sent.sampling ? 1 + sent.sampling.extraRows : 0) &&
    result.scores.length === sent.targets.length + (sent.topLogprobs === undefined ? 0 : result.tokens.length);
  return counted && result.tokens.every((id) => id < vocabulary);
}

/** Whether a step's results hold just what its sequences asked for. */
export function answers(
  results: readonly SequenceResult[],
  sent: readonly StepSequence[],
  vocabulary: number,
): boolean {
  return (
    results.length === sent.length && results.every((result, index) => answersSequence(result, sent[index], vocabulary))
  );
}
