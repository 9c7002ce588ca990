// What the last stage makes of a sequence's logits.

import { bytesOf } from "../../../shared/floats.js";
import type { Score, SequenceResult, StepSequence } from "../../../shared/generated/node_service.js";
import type { Chunk, ChunkOutput } from "../../backends/backend.js";
import { Sampler, shortlistTemperature } from "./sampler.js";
import { scoreOf } from "./scores.js";

/** Log-probabilities need whole rows, but the token is still drawn from the shortlist, so that asking changes no reply. */
export function shortlistFor(sequence: StepSequence, withWholeRows: boolean): Chunk["shortlist"] {
  const { sampling, targets, topLogprobs } = sequence;
  const temperature = sampling && shortlistTemperature(sampling);
  if (temperature === undefined) return undefined;
  return { temperature, alone: !withWholeRows && targets.length === 0 && topLogprobs === undefined };
}

/** The position of the token that is drawn from a row. Rows count from the end, so the last is -1. */
function positionAfter({ position, tokens }: StepSequence, row: number): number {
  return position + tokens.length + row + 1;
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

  /** The tokens that the sequence's shortlists decide. Undefined if it has none, or if any draw goes beyond its list. */
  drawListed(sequence: StepSequence, output: ChunkOutput | undefined): number[] | undefined {
    const { sampling } = sequence;
    if (!sampling || !output?.shortlists) return undefined;
    const count = 1 + sampling.extraRows;
    const tokens = output.shortlists
      .slice(-count)
      .map((shortlist, index) =>
        this.sampler.sampleListed(shortlist, sampling, positionAfter(sequence, index - count)),
      );
    return tokens.every((token) => token !== undefined) ? tokens : undefined;
  }

  /**
   * `output` has a row for each of the sequence's last few tokens, and is absent if the sequence failed. `listed` is
   * what `drawListed` gave; without it, the tokens are drawn from whole rows.
   */
  of(sequence: StepSequence, output: ChunkOutput | undefined, failure: string, listed?: number[]): SequenceResult {
    const { id, generation, targets, sampling, topLogprobs } = sequence;
    const result: SequenceResult = { id, generation, tokens: [], scores: [], failure };
    const { values: logits, shortlists } = output ?? {};
    if (!logits) return { ...result, tokens: listed ?? [] };
    if (sequence.pooled) return { ...result, values: Buffer.from(bytesOf(logits)) };
    const score = (row: Float32Array, token: number): Score =>
      scoreOf(row, token, topLogprobs ?? 0, this.sampledVocabulary);

    result.scores = this.lastRows(logits, targets.length).map((row, index) => score(row, targets[index]));
    if (!sampling) return result;
    const count = 1 + sampling.extraRows;
    for (const [index, row] of this.lastRows(logits, count).entries()) {
      const scored = topLogprobs !== undefined;
      const position = positionAfter(sequence, index - count);
      // Sampling changes the row that it is given.
      const token =
        listed?.[index] ??
        this.sampler.sample(scored ? row.slice() : row, sampling, position, shortlists?.at(index - count));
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
