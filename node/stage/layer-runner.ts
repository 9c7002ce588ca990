import { invalid } from "../../shared/errors.js";
import { allFinite } from "../../shared/floats.js";
import type { Media, SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import { leads } from "../../shared/model/portion.js";
import { streamWidthOf } from "../../shared/model/spec.js";
import { type Tail, tailOf } from "../../shared/model/tail.js";
import { sum } from "../../shared/sum.js";
import { logitRowsIn } from "../../shared/wire/step.js";
import { tailPlaceOf } from "../../shared/wire/tail.js";
import type { Backend, Chunk, ChunkOutput, Exchanger, RunnerSettings } from "../backends/backend.js";
import { logitTokensOf } from "../backends/chunk-part.js";
import { CpuBackend } from "../backends/cpu/cpu-backend.js";
import { SliceBackend } from "../backends/cpu/slice-backend.js";
import { GpuBackend } from "../backends/gpu/gpu-backend.js";
import { splitFloats } from "../backends/tensors.js";
import { Embedding } from "../model/embedding.js";
import { Results, shortlistFor } from "./outputs/results.js";
import { PassRunner } from "./pass-runner.js";
import { notFinite, type StepOutput } from "./step-output.js";

/** Part of a direct call: token ids on the first stage, hidden states on any other. */
export interface DirectChunk {
  readonly position: number;
  readonly pages: readonly number[];
  /** As in a step. */
  readonly tail?: readonly number[];
  readonly input: readonly number[] | Float32Array;
  readonly media?: Media;
}

type Place = Pick<Chunk, "position" | "pages" | "windowPages" | "state">;

const MAX_UNDECIDED = 1024;
const BACKENDS = { cpu: CpuBackend, gpu: GpuBackend };

async function loadDecoder(settings: RunnerSettings, exchange: Exchanger | undefined): Promise<Backend | undefined> {
  const { kernels, model } = settings.cache;
  if (model.spec.encoder) return undefined;
  return model.spec.slice && exchange ? SliceBackend.load(settings, exchange) : BACKENDS[kernels].load(settings);
}

/** Runs a range of layers, inside a worker. The first range embeds tokens, and the last turns logits into results. */
export class LayerRunner {
  private readonly embedding: Embedding | undefined;
  private readonly results: Results | undefined;
  private readonly tail: Tail | undefined;
  /** Sequences whose shortlists did not decide their last step. They are likely to need whole rows again. */
  private readonly undecided = new Set<number>();

  /** A slice needs `exchange`. */
  static async load(settings: RunnerSettings, exchange?: Exchanger): Promise<LayerRunner> {
    const passes = await PassRunner.load(settings);
    try {
      return new LayerRunner(settings, passes, await loadDecoder(settings, exchange));
    } catch (error) {
      await passes.close();
      throw error;
    }
  }

  private constructor(
    readonly settings: RunnerSettings,
    private readonly passes: PassRunner,
    /** An encoder has none. */
    private readonly decoder: Backend | undefined,
  ) {
    const { cache, layers, sampledVocabulary } = settings;
    const { spec } = cache.model;
    this.embedding = decoder && layers.start === 0 && leads(spec.slice) ? new Embedding(cache) : undefined;
    this.tail = tailOf(spec, settings.contextTokens);
    this.results = layers.end === spec.layers ? new Results(spec.vocabulary, sampledVocabulary) : undefined;
  }

  private get backend(): Backend {
    if (!this.decoder) throw invalid("this model is an encoder, which reads only whole inputs through its gateway");
    return this.decoder;
  }

  /** `hidden` is [tokens of all sequences, hidden], and absent on the first stage. */
  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    if (sequences[0].pass) return this.passes.run(sequences, hidden);
    const width = streamWidthOf(this.settings.cache.model.spec);
    const lengths = sequences.map(({ tokens }) => tokens.length * width);
    const states = hidden ?? new Float32Array(sum(lengths));
    const chunks = splitFloats(states, lengths).map((own, index) => this.chunkOf(sequences[index], own));
    const ran = await this.backend.forward(chunks.filter((_, index) => !sequences[index].failure));
    const outputs = sequences.map(({ failure }) => (failure ? undefined : ran.shift()));
    const failures = sequences.map(({ failure }, index) =>
      outputs[index] ? "" : failure || notFinite(this.settings.layers),
    );

    if (this.results) return { results: await this.finish(this.results, sequences, chunks, outputs, failures) };
    for (const [index, output] of outputs.entries()) if (output?.values) chunks[index].hidden.set(output.values);
    return { hidden: states, failures };
  }

  /** `hidden` is the sequence's part of the step's states. The first stage fills it with embeddings. */
  private chunkOf(sequence: StepSequence, hidden: Float32Array): Chunk {
    const { id, position, pages, tokens, media, adapter } = sequence;
    if (this.embedding) hidden.set(this.embedding.embed(tokens, position, { media }));
    return {
      ...this.placeOf(position, pages, sequence.tail?.values),
      tokens: tokens.length,
      hidden,
      adapter,
      coordinates: sequence.ropePositions?.values,
      mutual: media?.mutual,
      logitRows: logitRowsIn(sequence),
      // A recurrent layer cannot run a token again, so whole rows always come with its shortlists.
      shortlist: shortlistFor(sequence, this.tail?.kind === "state" || this.undecided.has(id)),
    };
  }

  private placeOf(position: number, pages: readonly number[], tail: readonly number[] | undefined): Place {
    return { position, pages, ...tailPlaceOf(this.tail, tail, position, this.settings.pageTokens) };
  }

  /** Where a shortlist came alone and cannot decide, its tokens are run again for whole rows. That rewrites the same KV. */
  private async finish(
    results: Results,
    sequences: readonly StepSequence[],
    chunks: readonly Chunk[],
    outputs: (ChunkOutput | undefined)[],
    failures: readonly string[],
  ): Promise<SequenceResult[]> {
    const listed = sequences.map((sequence, index) => results.drawListed(sequence, outputs[index]));
    const undecided = outputs.flatMap((output, index) => (output?.shortlists && !listed[index] ? index : []));
    // A node is not told when a sequence ends, so the set is emptied whenever it grows large.
    if (this.undecided.size > MAX_UNDECIDED) this.undecided.clear();
    for (const { id } of sequences) this.undecided.delete(id);
    for (const index of undecided) this.undecided.add(sequences[index].id);
    const lacking = undecided.filter((index) => !outputs[index]?.values);
    const again = await this.backend.forward(lacking.map((index) => logitTokensOf(chunks[index])));
    for (const [at, index] of lacking.entries()) outputs[index] = { ...outputs[index], values: again[at]?.values };
    return sequences.map((sequence, index) => results.of(sequence, outputs[index], failures[index], listed[index]));
  }

  /** Hidden states for every token or, on the last stage, logits for the last. */
  async runDirect({ position, pages, tail, input, media }: DirectChunk): Promise<Float32Array> {
    const hidden = input instanceof Float32Array ? input : this.embedding?.embed(input, position, { media });
    if (!hidden) throw invalid("only the shard that starts at layer 0 takes token ids");
    if (!allFinite(hidden)) throw invalid("the hidden states are not finite");
    const tokens = hidden.length / streamWidthOf(this.settings.cache.model.spec);
    const place = this.placeOf(position, pages, tail);
    const [output] = await this.backend.forward([{ ...place, tokens, hidden, mutual: media?.mutual, logitRows: 1 }]);
    if (!output?.values) throw invalid(notFinite(this.settings.layers));
    return output.values;
  }

  /** Does this slice's part of a run that its group's first member has started. */
  async follow(chunks: readonly Chunk[]): Promise<void> {
    await this.backend.forward(chunks);
  }

  async close(): Promise<void> {
    this.embedding?.close();
    await Promise.all([this.decoder?.close(), this.passes.close()]);
  }
}
