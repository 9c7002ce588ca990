import { type InferenceSession, Tensor } from "onnxruntime-node";
import { allFinite } from "../../../shared/floats.js";
import { kvTypeOf } from "../../../shared/model/kv-type.js";
import { headShapeOf, outputWidthOf } from "../../../shared/model/spec.js";
import { buildDecoder } from "../../model/decoder.js";
import { Graph } from "../../model/graph.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { attentionSettingsOf } from "../attention-settings.js";
import type { Backend, Chunk, ChunkOutput, RunnerSettings } from "../backend.js";
import { createSession } from "../session.js";
import { floatsOf, logitRowsOf, stackHidden } from "../tensors.js";
import { floatKv } from "./float-kv.js";
import { integerKv } from "./integer-kv.js";
import { KvPool } from "./kv-pool.js";
import { CPU_PRODUCTS } from "./products.js";
import { tileFeeds } from "./tile-feeds.js";
import { TiledAttention } from "./tiled-attention.js";
import { planTiles } from "./tiles.js";

/** The first that has TensorScatter. */
const OPSET = 24;

/** Every logit of a row is a sum over the same hidden state, so one speaks for the row. */
function rowsAreFinite(logits: Float32Array, vocabulary: number): boolean {
  for (let at = 0; at < logits.length; at += vocabulary) if (!Number.isFinite(logits[at])) return false;
  return true;
}

/** Runs a whole step at once, so that its prompt chunks and its decodes read the weights together. */
export class CpuBackend implements Backend {
  static async load(settings: RunnerSettings): Promise<CpuBackend> {
    const { cache, layers, contextTokens, pages, pageTokens } = settings;
    const { kvHeads, headDim } = headShapeOf(cache.model.spec);
    const g = new Graph(OPSET);
    const type = kvTypeOf(cache.model.spec, cache);
    const arithmetic = type === "int8" ? integerKv(g, headDim) : floatKv(g, headDim, type);
    const pool = new KvPool(arithmetic.planes, { layers: layers.end - layers.start, kvHeads, pages, pageTokens });
    const attention = new TiledAttention(g, arithmetic, pool, await attentionSettingsOf(cache, layers, contextTokens));
    g.output("output", "float32", buildDecoder(g, cache, layers, CPU_PRODUCTS, attention));
    attention.finish();
    const session = await createSession(g, { ...settings, folder: cacheFolder(cache) });
    return new CpuBackend(settings, session, pool, [...attention.tiles.keys()], arithmetic.valueBytes);
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly session: InferenceSession,
    private readonly pool: KvPool,
    private readonly windows: readonly (number | undefined)[],
    private readonly valueBytes: number,
  ) {}

  async forward(chunks: readonly Chunk[]): Promise<(ChunkOutput | undefined)[]> {
    if (chunks.length === 0) return [];
    const { spec } = this.settings.cache.model;
    const { hidden, layers } = spec;
    const width = outputWidthOf(spec);
    const last = this.settings.layers.end === layers;
    const results = await this.session.run(this.feeds(chunks));
    const output = floatsOf(results.output);
    const outputs: (ChunkOutput | undefined)[] = [];
    let firstToken = 0;
    let at = 0;
    for (const chunk of chunks) {
      const own = output.subarray(at, at + (last ? chunk.logitRows * width : chunk.tokens * hidden));
      const finite = last ? rowsAreFinite(own, width) : allFinite(own);
      outputs.push(finite && this.pool.store(results, chunk, firstToken) ? { values: own } : undefined);
      firstToken += chunk.tokens;
      at += own.length;
    }
    return outputs;
  }

  /** The binding passes over those that the graph does not take. */
  private feeds(chunks: readonly Chunk[]): Record<string, Tensor> {
    const { spec } = this.settings.cache.model;
    const shape = headShapeOf(spec);
    const positions = chunks.flatMap(({ position, tokens }) =>
      Array.from({ length: tokens }, (_, at) => position + at),
    );
    const tokens = positions.length;
    const feeds = {
      ...this.pool.feeds,
      hidden: new Tensor(stackHidden(chunks), [1, tokens, spec.hidden]),
      positions: new Tensor("int64", positions, [1, tokens]),
      qkv_rows: new Tensor("int64", [tokens * shape.heads, tokens * shape.kvHeads, tokens * shape.kvHeads], [3]),
      // The head's rotation cannot take an empty tensor.
      logit_rows: chunks.some(({ logitRows }) => logitRows > 0) ? logitRowsOf(chunks) : new Tensor("int32", [0]),
    };
    for (const window of this.windows) {
      const tiles = planTiles(chunks, shape, this.valueBytes, window);
      Object.assign(feeds, tileFeeds(tiles, chunks, this.pool, shape, window));
    }
    return feeds;
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
