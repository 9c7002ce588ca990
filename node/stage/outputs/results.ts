// What the last stage makes of a sequence's logits.
import type { Score, SequenceResult, StepSequence } from "../../../shared/generated/node_service.js";
import { candidatesFor, Sampler } from "./sampler.js";
import { scoreOf } from "./scores.js";

/** How many of each row's best logits decide the result. Undefined when all of them may. */
export function candidatesOf({ sampling, targets, topLogprobs }: StepSequence): number | undefined {
  return sampling && targets.length === 0 && topLogprobs === undefined ? candidatesFor(sampling) : undefined;
}

export class Results {
  private readonly sampler: Sampler;

  /** A row of logits has `vocabulary` ids, of which those from `sampledVocabulary` up are padding. */
  constructor(
    private readonly vocabulary: number,
    private readonly sampledVocabulary: number,
  ) {
    this.sampler = new Sampler(sampledVocabulary);
  }

  /** `logits` has a row for each of the sequence's last few tokens, and is absent if the sequence failed. */
  of(sequence: StepSequence, logits: Float32Array | undefined, failure: string): SequenceResult {
    const { id, generation, position, tokens, targets, sampling, topLogprobs } = sequence;
    const result: SequenceResult = { id, generation, tokens: [], scores: [], failure };
    if (!logits) return result;
    const score = (row: Float32Array, token: number): Score =>
      scoreOf(row, token, topLogprobs ?? 0, this.sampledVocabulary);

    result.scores = this.lastRows(logits, targets.length).map((row, index) => score(row, targets[index]));
    if (!sampling) return result;
    const firstDrawnPosition = position + tokens.length - sampling.extraRows;
    for (const [index, row] of this.lastRows(logits, 1 + sampling.extraRows).entries()) {
      const scored = topLogprobs !== undefined;
      // Sampling changes the row that it is given.
      const token = this.sampler.sample(scored ? row.slice() : row, sampling, firstDrawnPosition + index);
      result.tokens.push(token);
      if (scored) result.scores.push(score(row, token));
    }
    return result;
  }

  private lastRows(logits: Float32Array, count: number): Float32Array[] {
    const { vocabulary } = this;
    const start = logits.length - count * vocabulary;
    return Array.from({ length: count }, (_, row) =>
      logits.subarray(start + row * vocabulary, start + (row + 1) * vocabulary),
    );
  }
}
