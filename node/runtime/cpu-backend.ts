import { type InferenceSession, Tensor } from "onnxruntime-node";
import { allFinite } from "../../shared/floats.js";
import { kvType, workOf } from "../../shared/model/footprint.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { pagesFor, ZERO_PAGE } from "../../shared/page-ledger.js";
import { buildDecoder } from "../graph/decoder.js";
import { GatheredAttention } from "../graph/gathered-attention.js";
import { Graph } from "../graph/graph.js";
import { cacheFolder } from "../weights/layer-cache.js";
import { ensureRopeTable } from "../weights/rope-table.js";
import { type Backend, type Chunk, cachedWeights, type ShardSettings } from "./backend.js";
import { planRectangles } from "./rectangles.js";
import { createSession } from "./session.js";
import { floatsOf, logitRowsOf, poolValuesOf, stackHidden } from "./tensors.js";

/** How much more a KV element costs to gather and attend over than a weight costs to read. */
const KV_COST = 4;

export class CpuBackend implements Backend {
  private readonly spec: ModelSpec;
  /** K then V for each layer, each [kvHeads, pages, pageTokens, headDim]. Untouched pages take no memory. */
  private readonly pools: (Float32Array | Uint16Array)[] = [];
  private readonly poolFeeds: Record<string, Tensor> = {};
  private readonly runCost: number;

  static async load(settings: ShardSettings): Promise<CpuBackend> {
    const { cache, layers, contextTokens } = settings;
    const { spec } = cache.model;
    const g = new Graph();
    const rope = spec.rope && (await ensureRopeTable(cache, spec.rope, contextTokens, "float32"));
    const attention = new GatheredAttention(g, spec, kvType(cache), rope);
    g.output("output", "float32", buildDecoder(g, spec, layers, attention, cachedWeights(g, cache)));
    attention.finish();
    return new CpuBackend(settings, await createSession(g, { ...settings, folder: cacheFolder(cache) }));
  }

  private constructor(
    private readonly settings: ShardSettings,
    private readonly session: InferenceSession,
  ) {
    const { cache, layers, pages, pageTokens } = settings;
    this.spec = cache.model.spec;
    const { kvHeads, headDim } = this.spec;
    const dims = [kvHeads, pages, pageTokens, headDim];
    const length = kvHeads * pages * pageTokens * headDim;
    for (let index = 0; index < 2 * (layers.end - layers.start); index++) {
      const tensor =
        kvType(cache) === "float32"
          ? new Tensor("float32", new Float32Array(length), dims)
          : new Tensor("float16", new Uint16Array(length), dims);
      this.pools.push(poolValuesOf(tensor));
      this.poolFeeds[`pool_${index}`] = tensor;
    }
    this.runCost = workOf(this.spec, 0) / (KV_COST * 2 * kvHeads * headDim);
  }

  async forward(chunks: readonly Chunk[]): Promise<(Float32Array | undefined)[]> {
    const { hidden, vocabulary, layers } = this.spec;
    const outputs = new Map<Chunk, Float32Array>();
    for (const rectangle of planRectangles(chunks, this.runCost)) {
      const result = await this.session.run(this.feeds(rectangle));
      const output = floatsOf(result.output);
      const newKv = poolValuesOf(result.new_kv);
      const kvLength = newKv.length / rectangle.length;
      let at = 0;
      for (const [row, chunk] of rectangle.entries()) {
        const length = this.settings.layers.end === layers ? chunk.logitRows * vocabulary : chunk.tokens * hidden;
        const own = output.subarray(at, at + length);
        const kv = newKv.subarray(row * kvLength, (row + 1) * kvLength);
        at += length;
        // A mask does not remove NaN, so one left in the pool would spoil the page's next user.
        if (!allFinite(own) || !allFinite(kv)) continue;
        this.store(chunk, kv);
        outputs.set(chunk, own);
      }
    }
    return chunks.map((chunk) => outputs.get(chunk));
  }

  private feeds(rectangle: readonly Chunk[]): Record<string, Tensor> {
    const { heads, kvHeads, hidden, layers, rope } = this.spec;
    const { pageTokens } = this.settings;
    const batch = rectangle.length;
    const { tokens } = rectangle[0];
    const group = heads / kvHeads;
    const width = pagesFor(Math.max(...rectangle.map((chunk) => chunk.position)) + tokens, pageTokens);
    const context = width * pageTokens;

    const table = new Int32Array(batch * width).fill(ZERO_PAGE);
    const positions = new BigInt64Array(batch * tokens);
    const slots = new BigInt64Array(batch * tokens * kvHeads * 3);
    const mask = new Float32Array(batch * tokens * group * context);
    for (const [row, chunk] of rectangle.entries()) {
      table.set(chunk.pages.slice(0, pagesFor(chunk.position + tokens, pageTokens)), row * width);
      for (let token = 0; token < tokens; token++) {
        const index = row * tokens + token;
        const position = chunk.position + token;
        positions[index] = BigInt(position);
        for (let head = 0; head < kvHeads; head++) {
          slots.set([BigInt(head), BigInt(row), positions[index]], (index * kvHeads + head) * 3);
        }
        for (let query = index * group; query < (index + 1) * group; query++) {
          mask.fill(-Infinity, query * context + position + 1, (query + 1) * context);
        }
      }
    }
    return {
      ...this.poolFeeds,
      hidden: new Tensor(stackHidden(rectangle), [batch, tokens, hidden]),
      page_table: new Tensor(table, [batch, width]),
      slots: new Tensor(slots, [batch, tokens, kvHeads, 3]),
      mask: new Tensor(mask, [batch, tokens * group, context]),
      ...(rope && { positions: new Tensor(positions, [batch, tokens]) }),
      ...(this.settings.layers.end === layers && { logit_rows: logitRowsOf(rectangle) }),
    };
  }

  /** `kv` is [tokens, pools, kvHeads, headDim]. */
  private store(chunk: Chunk, kv: Float32Array | Uint16Array): void {
    const { kvHeads, headDim } = this.spec;
    const { pages, pageTokens } = this.settings;
    let from = 0;
    for (let position = chunk.position; position < chunk.position + chunk.tokens; position++) {
      const slot = chunk.pages[Math.floor(position / pageTokens)] * pageTokens + (position % pageTokens);
      for (const pool of this.pools) {
        for (let head = 0; head < kvHeads; head++, from += headDim) {
          pool.set(kv.subarray(from, from + headDim), (head * pages * pageTokens + slot) * headDim);
        }
      }
    }
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
