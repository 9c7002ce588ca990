import { type InferenceSession, Tensor } from "onnxruntime-node";
import { allFinite } from "../../../shared/floats.js";
import { kvTypeOf } from "../../../shared/model/kv-type.js";
import type { Rope } from "../../../shared/model/rope.js";
import { outputWidthOf, streamWidthOf } from "../../../shared/model/spec.js";
import { buildDecoder } from "../../model/decoder.js";
import { Graph } from "../../model/graph.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { adapterFeeds } from "../adapter-feeds.js";
import { attentionSettingsOf, fedRopeOf } from "../attention-settings.js";
import type { Backend, Chunk, ChunkOutput, RunnerSettings } from "../backend.js";
import { chunkRotationFeeds } from "../rotation.js";
import { createSession } from "../session.js";
import { StateSlots } from "../state-slots.js";
import { floatsOf, logitRowsOf, stackHidden } from "../tensors.js";
import { KvGroup } from "./kv-group.js";
import { CPU_PRODUCTS } from "./products.js";
import { TiledAttention } from "./tiled-attention.js";

/** The first that has TensorScatter. */
const OPSET = 24;

/** Every logit of a row is a sum over the same hidden state, so one speaks for the row. */
function rowsAreFinite(logits: Float32Array, vocabulary: number): boolean {
  for (let at = 0; at < logits.length; at += vocabulary) if (!Number.isFinite(logits[at])) return false;
  return true;
}

/** Where its layers allow, it runs a whole step at once, so that prompt chunks and decodes read the weights together. */
export class CpuBackend implements Backend {
  private readonly states: StateSlots;
  private readonly fedRope: Rope | undefined;

  static async load(settings: RunnerSettings): Promise<CpuBackend> {
    const { cache, pageTokens } = settings;
    const g = new Graph(OPSET);
    const byLayer = await attentionSettingsOf(settings);
    const groupsByLayer = KvGroup.allOf(g, byLayer, kvTypeOf(cache.model.spec, cache), pageTokens);
    const attention = new TiledAttention(g, groupsByLayer, byLayer);
    g.output("output", "float32", buildDecoder(g, settings, CPU_PRODUCTS, attention));
    const groups = [...new Set(groupsByLayer.values())];
    for (const { pool, fresh } of groups) pool.addOutputs(g, fresh);
    return new CpuBackend(settings, await createSession(g, { ...settings, folder: cacheFolder(cache) }), groups);
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly session: InferenceSession,
    private readonly groups: readonly KvGroup[],
  ) {
    this.fedRope = fedRopeOf(settings.cache.model.spec);
    this.states = new StateSlots(settings);
  }

  async forward(chunks: readonly Chunk[]): Promise<(ChunkOutput | undefined)[]> {
    if (chunks.length === 0) return [];
    const outputs: (ChunkOutput | undefined)[] = [];
    for (const run of this.states.runsOf(chunks)) outputs.push(...(await this.run(run)));
    return outputs;
  }

  private async run(chunks: readonly Chunk[]): Promise<(ChunkOutput | undefined)[]> {
    const { spec } = this.settings.cache.model;
    const width = outputWidthOf(spec);
    const last = this.settings.layers.end === spec.layers;
    const results = await this.session.run(this.feeds(chunks));
    this.states.store(chunks, results);
    const output = floatsOf(results.output);
    const outputs: (ChunkOutput | undefined)[] = [];
    let firstToken = 0;
    let at = 0;
    for (const chunk of chunks) {
      const own = output.subarray(at, at + (last ? chunk.logitRows * width : chunk.hidden.length));
      const finite = last ? rowsAreFinite(own, width) : allFinite(own);
      const stored = finite && this.groups.every((group) => group.store(results, chunk, firstToken));
      outputs.push(stored ? { values: own } : undefined);
      firstToken += chunk.tokens;
      at += own.length;
    }
    return outputs;
  }

  /** The binding passes over those that the graph does not take. */
  private feeds(chunks: readonly Chunk[]): Record<string, Tensor> {
    const { spec } = this.settings.cache.model;
    const positions = chunks.flatMap(({ position, tokens }) =>
      Array.from({ length: tokens }, (_, at) => position + at),
    );
    const tokens = positions.length;
    const feeds = {
      ...this.states.feeds(chunks),
      ...adapterFeeds(this.settings, chunks),
      ...chunkRotationFeeds(this.fedRope, chunks),
      hidden: new Tensor(stackHidden(chunks), [1, tokens, streamWidthOf(spec)]),
      positions: new Tensor("int64", positions, [1, tokens]),
      // The head's rotation cannot take an empty tensor.
      logit_rows: chunks.some(({ logitRows }) => logitRows > 0) ? logitRowsOf(chunks) : new Tensor("int32", [0]),
    };
    return Object.assign(feeds, ...this.groups.map((group) => group.feeds(chunks)));
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
