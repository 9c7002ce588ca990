import { invalid } from "../../shared/errors.js";
import { allFinite } from "../../shared/floats.js";
import type { Score, SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import { formatLayers } from "../../shared/model/layers.js";
import { sum } from "../../shared/sum.js";
import { logitRowsIn } from "../../shared/wire/step.js";
import type { Backend, Chunk, ShardSettings } from "../backends/backend.js";
import { CpuBackend } from "../backends/cpu/cpu-backend.js";
import { GpuBackend } from "../backends/gpu/gpu-backend.js";
import { Embedding } from "../model/embedding.js";
import { candidatesFor, Sampler } from "./outputs/sampler.js";
import { scoreOf } from "./outputs/scores.js";

/** What a node passes on: hidden states and each sequence's failure, if any; or, from the last node, results. */
export type StepOutput = { hidden: Float32Array; failures: string[] } | { results: SequenceResult[] };

/** Part of a direct call: token ids on the first shard, hidden states on any other. */
export interface DirectChunk {
  readonly position: number;
  readonly pages: readonly number[];
  readonly input: readonly number[] | Float32Array;
}

const BACKENDS = { cpu: CpuBackend, gpu: GpuBackend };

/** A loaded range of layers. */
export class Shard {
  private readonly embedding: Embedding | undefined;
  private readonly sampler: Sampler | undefined;

  static async load(settings: ShardSettings): Promise<Shard> {
    return new Shard(settings, await BACKENDS[settings.cache.kernels].load(settings));
  }

  private constructor(
    private readonly settings: ShardSettings,
    private readonly backend: Backend,
  ) {
    const { cache, layers, sampledVocabulary } = settings;
    this.embedding = layers.start === 0 ? new Embedding(cache) : undefined;
    this.sampler = layers.end === cache.model.spec.layers ? new Sampler(sampledVocabulary) : undefined;
  }

  /** `hidden` is [tokens of all sequences, hidden], and absent on the first shard. */
  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const width = this.settings.cache.model.spec.hidden;
    const states = hidden ?? new Float32Array(sum(sequences.map(({ tokens }) => tokens.length)) * width);
    let end = 0;
    const chunks = sequences.map((sequence): Chunk => {
      const { position, pages, tokens } = sequence;
      end += tokens.length * width;
      const candidates =
        sequence.sampling && sequence.targets.length === 0 && sequence.topLogprobs === undefined
          ? candidatesFor(sequence.sampling)
          : undefined;
      const own = states.subarray(end - tokens.length * width, end);
      if (this.embedding) own.set(this.embedding.embed(tokens, position));
      return { position, pages, tokens: tokens.length, hidden: own, logitRows: logitRowsIn(sequence), candidates };
    });
    const ran = await this.backend.forward(chunks.filter((_, index) => !sequences[index].failure));
    const outputs = sequences.map(({ failure }) => (failure ? undefined : ran.shift()));
    const failures = sequences.map(({ failure }, index) => (outputs[index] ? "" : failure || this.notFinite()));

    const { sampler } = this;
    if (sampler) {
      return { results: sequences.map((s, index) => this.conclude(sampler, s, outputs[index], failures[index])) };
    }
    for (const [index, output] of outputs.entries()) if (output) chunks[index].hidden.set(output);
    return { hidden: states, failures };
  }

  /** Hidden states for every token or, on the last shard, logits for the last. */
  async runDirect({ position, pages, input }: DirectChunk): Promise<Float32Array> {
    const hidden = input instanceof Float32Array ? input : this.embedding?.embed(input, position);
    if (!hidden) throw invalid("only the shard that starts at layer 0 takes token ids");
    if (!allFinite(hidden)) throw invalid("the hidden states are not finite");
    const tokens = hidden.length / this.settings.cache.model.spec.hidden;
    const [output] = await this.backend.forward([{ position, pages, tokens, hidden, logitRows: 1 }]);
    if (!output) throw invalid(this.notFinite());
    return output;
  }

  private notFinite(): string {
    return `layers ${formatLayers(this.settings.layers)} produced numbers that are not finite`;
  }

  private conclude(
    sampler: Sampler,
    { id, generation, position, tokens, targets, sampling, topLogprobs }: StepSequence,
    logits: Float32Array | undefined,
    failure: string,
  ): SequenceResult {
    const result: SequenceResult = { id, generation, tokens: [], scores: [], failure };
    if (!logits) return result;
    const { vocabulary } = this.settings.cache.model.spec;
    const rowAt = (back: number): Float32Array =>
      logits.subarray(logits.length - (back + 1) * vocabulary, logits.length - back * vocabulary);
    const score = (back: number, token: number): Score =>
      scoreOf(rowAt(back), token, topLogprobs ?? 0, this.settings.sampledVocabulary);
    result.scores = targets.map((target, index) => score(targets.length - 1 - index, target));
    for (let back = sampling?.extraRows ?? -1; sampling && back >= 0; back--) {
      // Sampling changes the row that it is given.
      const row = topLogprobs === undefined ? rowAt(back) : rowAt(back).slice();
      const token = sampler.sample(row, sampling, position + tokens.length - back);
      result.tokens.push(token);
      if (topLogprobs !== undefined) result.scores.push(score(back, token));
    }
    return result;
  }

  async close(): Promise<void> {
    this.embedding?.close();
    await this.backend.close();
  }
}
