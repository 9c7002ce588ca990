import type { InferenceSession } from "onnxruntime-node";
import { RingletError } from "../../../shared/errors.js";
import { allFinite } from "../../../shared/floats.js";
import type { Rope } from "../../../shared/model/rope.js";
import { type ModelSpec, outputWidthOf, streamWidthOf } from "../../../shared/model/spec.js";
import { firstPages } from "../../../shared/page-ledger.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { adapterFeeds } from "../adapter-feeds.js";
import { fedRopeOf } from "../attention-settings.js";
import type { Backend, Chunk, ChunkOutput, RunnerSettings } from "../backend.js";
import { chunkRotationFeeds } from "../rotation.js";
import { createSession } from "../session.js";
import { StateSlots } from "../state-slots.js";
import { floatsOf, joinFloats, splitFloats } from "../tensors.js";
import { headFeeds, layerFeeds, wantsWholeRows } from "./feeds.js";
import { buildGpuGraph } from "./gpu-graph.js";
import { planRuns, type RunRules, runRulesOf } from "./runs.js";
import { readShortlists } from "./shortlist.js";

/** Chunk sizes on either side of where the kernels change shader. */
const WARM_UP_TOKENS = [1, 8, 64];

function notFinite(): RingletError {
  return new RingletError(
    "failed",
    "the GPU produced numbers that are not finite; float16 may be too narrow for this model",
  );
}

/** From the outputs of a chunk's parts. */
function joinOutputs(chunk: Chunk, outputs: readonly ChunkOutput[], last: boolean): ChunkOutput {
  const values = joinFloats(outputs.flatMap((output) => output.values ?? []));
  if (!last || !chunk.shortlist) return { values };
  const shortlists = outputs.flatMap((output) => output.shortlists ?? []);
  return { values: wantsWholeRows(chunk) ? values : undefined, shortlists };
}

export class GpuBackend implements Backend {
  private readonly spec: ModelSpec;
  private readonly last: boolean;
  private readonly rules: RunRules;
  private readonly states: StateSlots;
  private readonly fedRope: Rope | undefined;
  private spoiled = false;

  static async load(settings: RunnerSettings): Promise<GpuBackend> {
    const session = await createSession(await buildGpuGraph(settings), {
      ...settings,
      folder: cacheFolder(settings.cache),
    });
    const backend = new GpuBackend(settings, session);
    try {
      await backend.warmUp();
    } catch (error) {
      await backend.close();
      throw error;
    }
    return backend;
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly session: InferenceSession,
  ) {
    this.spec = settings.cache.model.spec;
    this.fedRope = fedRopeOf(this.spec);
    this.states = new StateSlots(settings);
    this.last = settings.layers.end === this.spec.layers;
    this.rules = runRulesOf(this.spec.blocks.slice(settings.layers.start, settings.layers.end), settings.device);
  }

  /** The pool cannot be cleaned from here, so output that is not finite is an error, and the layers must be reloaded. */
  async forward(chunks: readonly Chunk[]): Promise<ChunkOutput[]> {
    const outputs = chunks.map((): ChunkOutput[] => []);
    for (const run of planRuns(chunks, this.rules).flatMap((parts) => this.states.runsOf(parts))) {
      if (this.spoiled) throw notFinite();
      const ran = await this.run(run);
      for (const [index, output] of ran.entries()) outputs[run[index].chunk].push(output);
    }
    return chunks.map((chunk, index) => joinOutputs(chunk, outputs[index], this.last));
  }

  close(): Promise<void> {
    return this.session.release();
  }

  /** Compiles the shaders now, so that the first request neither waits for them nor looks hung. */
  private async warmUp(): Promise<void> {
    const { contextTokens, pageTokens, adapters = [] } = this.settings;
    const room = Math.min(contextTokens, (this.settings.pages - 1) * pageTokens);
    for (const tokens of WARM_UP_TOKENS.filter((count) => count <= room)) {
      const pages = firstPages(tokens, pageTokens);
      const hidden = new Float32Array(tokens * streamWidthOf(this.spec)).fill(0.01);
      for (const adapter of [undefined, ...adapters.map(({ fingerprint }) => fingerprint)]) {
        await this.forward([{ position: 0, tokens, pages, hidden, adapter, logitRows: 1 }]);
      }
    }
  }

  private async run(chunks: readonly Chunk[]): Promise<ChunkOutput[]> {
    if (this.last && this.spec.output.kind === "logits") return this.runToLogits(chunks);
    const values = this.checked(floatsOf((await this.runGraph(chunks, ["output"])).output));
    const width = outputWidthOf(this.spec);
    const lengths = chunks.map(({ hidden, logitRows }) => (this.last ? logitRows * width : hidden.length));
    return splitFloats(values, lengths).map((own) => ({ values: own }));
  }

  private async runToLogits(chunks: readonly Chunk[]): Promise<ChunkOutput[]> {
    const anyWhole = chunks.some((chunk) => chunk.logitRows > 0 && wantsWholeRows(chunk));
    const result = await this.runGraph(chunks, anyWhole ? ["shortlists", "output"] : ["shortlists"]);
    const shortlists = readShortlists(this.checked(floatsOf(result.shortlists)), result.shortlists.dims[0]);
    const lengths = chunks.map((chunk) => (wantsWholeRows(chunk) ? chunk.logitRows * this.spec.vocabulary : 0));
    const logits = anyWhole ? splitFloats(this.checked(floatsOf(result.output)), lengths) : undefined;
    return chunks.map(({ logitRows }, index) => ({
      values: logits?.[index],
      shortlists: shortlists.splice(0, logitRows),
    }));
  }

  private async runGraph(chunks: readonly Chunk[], outputs: string[]): Promise<InferenceSession.ReturnType> {
    const { states } = this;
    const feeds = {
      ...layerFeeds(chunks, this.rules.pieceTokens),
      ...states.feeds(chunks),
      ...adapterFeeds(this.settings, chunks),
      ...chunkRotationFeeds(this.fedRope, chunks),
    };
    const results = await this.session.run({ ...feeds, ...(this.last && headFeeds(chunks)) }, [
      ...outputs,
      ...states.outputs,
    ]);
    states.store(chunks, results);
    return results;
  }

  private checked(values: Float32Array): Float32Array {
    if (allFinite(values)) return values;
    this.spoiled = true;
    throw notFinite();
  }
}
