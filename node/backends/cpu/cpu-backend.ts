import { type InferenceSession, Tensor } from "onnxruntime-node";
import { allFinite } from "../../../shared/floats.js";
import { kvType, workOf } from "../../../shared/model/footprint.js";
import { kvValuesOf } from "../../../shared/model/parts/attention.js";
import { headShapeOf, type ModelSpec } from "../../../shared/model/spec.js";
import { buildDecoder } from "../../model/decoder.js";
import { Graph } from "../../model/graph.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { attentionSettingsOf } from "../attention-settings.js";
import type { Backend, Chunk, RunnerSettings } from "../backend.js";
import { createSession } from "../session.js";
import { floatsOf, logitRowsOf, poolValuesOf, stackHidden } from "../tensors.js";
import { GatheredAttention } from "./gathered-attention.js";
import { pastFeeds } from "./past-feeds.js";
import { CPU_PRODUCTS } from "./products.js";
import { planRectangles } from "./rectangles.js";

/** How much more a KV element costs to gather and attend over than a weight costs to read. */
const KV_COST = 4;

/** Below this, one sequence decodes faster through the prefill kernel, which is one operator in place of thirteen. */
const SHORT_CONTEXT_TOKENS = 128;

/** Every logit of a row is a sum over the same hidden state, so one speaks for the row. */
function rowsAreFinite(logits: Float32Array, vocabulary: number): boolean {
  for (let at = 0; at < logits.length; at += vocabulary) if (!Number.isFinite(logits[at])) return false;
  return true;
}

function wordsOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Int32Array {
  return new Int32Array(buffer, byteOffset, byteLength / 4);
}

export class CpuBackend implements Backend {
  private readonly spec: ModelSpec;
  /** K then V for each layer, each [pages × kvHeads, pageTokens, headDim]. Untouched pages take no memory. */
  private readonly pools: Int32Array[] = [];
  private readonly poolFeeds: Record<string, Tensor> = {};
  private readonly runCost: number;
  /** Whether any of its layers has rope, for which the graph takes positions. */
  private readonly rotates: boolean;

  static async load(settings: RunnerSettings): Promise<CpuBackend> {
    const { cache, layers, contextTokens } = settings;
    const g = new Graph();
    const attention = new GatheredAttention(g, kvType(cache), await attentionSettingsOf(cache, layers, contextTokens));
    g.output("output", "float32", buildDecoder(g, cache, layers, CPU_PRODUCTS, attention));
    attention.finish();
    const session = await createSession(g, { ...settings, folder: cacheFolder(cache) });
    return new CpuBackend(settings, session, [...attention.windows]);
  }

  private constructor(
    private readonly settings: RunnerSettings,
    private readonly session: InferenceSession,
    private readonly windows: readonly (number | undefined)[],
  ) {
    const { cache, layers, pages, pageTokens } = settings;
    this.spec = cache.model.spec;
    const { kvHeads, headDim } = headShapeOf(this.spec);
    const dims = [pages * kvHeads, pageTokens, headDim];
    const length = kvHeads * pages * pageTokens * headDim;
    for (let index = 0; index < 2 * (layers.end - layers.start); index++) {
      const tensor =
        kvType(cache) === "float32"
          ? new Tensor("float32", new Float32Array(length), dims)
          : new Tensor("float16", new Uint16Array(length), dims);
      this.pools.push(wordsOf(poolValuesOf(tensor)));
      this.poolFeeds[`pool_${index}`] = tensor;
    }
    this.rotates = this.spec.blocks.slice(layers.start, layers.end).some(({ mixer }) => mixer.rope);
    this.runCost = workOf(this.spec, 0) / (KV_COST * kvValuesOf(headShapeOf(this.spec)));
  }

  async forward(chunks: readonly Chunk[]): Promise<(Float32Array | undefined)[]> {
    const { hidden, vocabulary, layers } = this.spec;
    const last = this.settings.layers.end === layers;
    const outputs = new Map<Chunk, Float32Array>();
    for (const rectangle of planRectangles(chunks, this.runCost)) {
      const result = await this.session.run(this.feeds(rectangle));
      const output = floatsOf(result.output);
      const newKv = poolValuesOf(result.new_kv);
      const kvLength = newKv.length / rectangle.length;
      let at = 0;
      for (const [row, chunk] of rectangle.entries()) {
        const length = last ? chunk.logitRows * vocabulary : chunk.tokens * hidden;
        const own = output.subarray(at, at + length);
        const kv = newKv.subarray(row * kvLength, (row + 1) * kvLength);
        at += length;
        // A mask does not remove NaN, so one left in the pool would spoil the page's next user.
        if (!allFinite(kv) || !(last ? rowsAreFinite(own, vocabulary) : allFinite(own))) continue;
        this.store(chunk, wordsOf(kv));
        outputs.set(chunk, own);
      }
    }
    return chunks.map((chunk) => outputs.get(chunk));
  }

  private feeds(rectangle: readonly Chunk[]): Record<string, Tensor> {
    const { hidden, layers } = this.spec;
    const { kvHeads } = headShapeOf(this.spec);
    const { pageTokens } = this.settings;
    const batch = rectangle.length;
    const { tokens } = rectangle[0];
    const longest = Math.max(...rectangle.map((chunk) => chunk.position));
    const positions = new BigInt64Array(batch * tokens);
    for (const [row, { position }] of rectangle.entries()) {
      for (let token = 0; token < tokens; token++) positions[row * tokens + token] = BigInt(position + token);
    }
    return {
      ...this.poolFeeds,
      ...Object.assign({}, ...this.windows.map((window) => pastFeeds(rectangle, kvHeads, pageTokens, window))),
      hidden: new Tensor(stackHidden(rectangle), [batch, tokens, hidden]),
      decoding: new Tensor("bool", [tokens === 1 && (batch > 1 || longest >= SHORT_CONTEXT_TOKENS)], []),
      ...(this.rotates && { positions: new Tensor(positions, [batch, tokens]) }),
      ...(this.settings.layers.end === layers && { logit_rows: logitRowsOf(rectangle) }),
    };
  }

  /** `kv` is [tokens, pools, kvHeads, headDim], as 32-bit words. Rows are too short for `set` to pay. */
  private store({ position, tokens, pages }: Chunk, kv: Int32Array): void {
    const { kvHeads } = headShapeOf(this.spec);
    const { pageTokens } = this.settings;
    const rowWords = kv.length / (tokens * this.pools.length * kvHeads);
    let from = 0;
    for (let token = position; token < position + tokens; token++) {
      const firstBlock = pages[Math.floor(token / pageTokens)] * kvHeads;
      for (const pool of this.pools) {
        for (let head = 0; head < kvHeads; head++) {
          const to = ((firstBlock + head) * pageTokens + (token % pageTokens)) * rowWords;
          for (let word = 0; word < rowWords; word++) pool[to + word] = kv[from++];
        }
      }
    }
  }

  close(): Promise<void> {
    return this.session.release();
  }
}
