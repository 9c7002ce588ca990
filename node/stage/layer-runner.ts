import { invalid } from "../../shared/errors.js";
import { allFinite } from "../../shared/floats.js";
import type { SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import { formatLayers } from "../../shared/model/layers.js";
import { sum } from "../../shared/sum.js";
import { logitRowsIn } from "../../shared/wire/step.js";
import type { Backend, Chunk, RunnerSettings } from "../backends/backend.js";
import { CpuBackend } from "../backends/cpu/cpu-backend.js";
import { GpuBackend } from "../backends/gpu/gpu-backend.js";
import { Embedding } from "../model/embedding.js";
import { candidatesOf, Results } from "./outputs/results.js";

/** What a node passes on: hidden states and each sequence's failure, if any; or, from the last node, results. */
export type StepOutput = { hidden: Float32Array; failures: string[] } | { results: SequenceResult[] };

/** Part of a direct call: token ids on the first stage, hidden states on any other. */
export interface DirectChunk {
  readonly position: number;
  readonly pages: readonly number[];
  readonly input: readonly number[] | Float32Array;
}

const BACKENDS = { cpu: CpuBackend, gpu: GpuBackend };

/** Runs a range of layers, inside a worker. The first range embeds tokens, and the last turns logits into results. */
export class LayerRunner {
  private readonly embedding: Embedding | undefined;
  private readonly results: Results | undefined;

  static async load(settings: RunnerSettings): Promise<LayerRunner> {
    return new LayerRunner(settings, await BACKENDS[settings.cache.kernels].load(settings));
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly backend: Backend,
  ) {
    const { cache, layers, sampledVocabulary } = settings;
    this.embedding = layers.start === 0 ? new Embedding(cache) : undefined;
    const { spec } = cache.model;
    this.results = layers.end === spec.layers ? new Results(spec.vocabulary, sampledVocabulary) : undefined;
  }

  /** `hidden` is [tokens of all sequences, hidden], and absent on the first stage. */
  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const width = this.settings.cache.model.spec.hidden;
    const states = hidden ?? new Float32Array(sum(sequences.map(({ tokens }) => tokens.length)) * width);
    let end = 0;
    const chunks = sequences.map((sequence): Chunk => {
      const { position, pages, tokens } = sequence;
      end += tokens.length * width;
      const candidates = candidatesOf(sequence);
      const own = states.subarray(end - tokens.length * width, end);
      if (this.embedding) own.set(this.embedding.embed(tokens, position));
      return { position, pages, tokens: tokens.length, hidden: own, logitRows: logitRowsIn(sequence), candidates };
    });
    const ran = await this.backend.forward(chunks.filter((_, index) => !sequences[index].failure));
    const outputs = sequences.map(({ failure }) => (failure ? undefined : ran.shift()));
    const failures = sequences.map(({ failure }, index) => (outputs[index] ? "" : failure || this.notFinite()));

    const { results } = this;
    if (results) return { results: sequences.map((each, index) => results.of(each, outputs[index], failures[index])) };
    for (const [index, output] of outputs.entries()) if (output) chunks[index].hidden.set(output);
    return { hidden: states, failures };
  }

  /** Hidden states for every token or, on the last stage, logits for the last. */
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

  async close(): Promise<void> {
    this.embedding?.close();
    await this.backend.close();
  }
}
