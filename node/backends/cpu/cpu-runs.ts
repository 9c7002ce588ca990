// What a run on the CPU takes and what becomes of its output, whether it is of whole layers or of a slice.
import { Tensor } from "onnxruntime-node";
import { allFinite } from "../../../shared/floats.js";
import { kvTypeOf } from "../../../shared/model/kv-type.js";
import type { Rope } from "../../../shared/model/rope.js";
import { outputWidthOf, streamWidthOf } from "../../../shared/model/spec.js";
import type { Graph } from "../../model/graph.js";
import { adapterFeeds } from "../adapter-feeds.js";
import { type AttentionSettings, fedRopeOf } from "../attention-settings.js";
import type { Chunk, ChunkOutput, RunnerSettings } from "../backend.js";
import { chunkRotationFeeds } from "../rotation.js";
import { logitRowsOf, splitFloats, stackHidden, startsOf } from "../tensors.js";
import { KvGroup } from "./kv-group.js";
import { TiledAttention } from "./tiled-attention.js";

/** The first that has TensorScatter. */
export const OPSET = 24;

/** Every logit of a row is a sum over the same hidden state, so one speaks for the row. */
function rowsAreFinite(logits: Float32Array, vocabulary: number): boolean {
  for (let at = 0; at < logits.length; at += vocabulary) if (!Number.isFinite(logits[at])) return false;
  return true;
}

export class CpuRuns {
  readonly attention: TiledAttention;
  readonly groupsByLayer: ReadonlyMap<number, KvGroup>;
  readonly groups: readonly KvGroup[];
  private readonly fedRope: Rope | undefined;

  constructor(
    g: Graph,
    private readonly settings: RunnerSettings,
    byLayer: ReadonlyMap<number, AttentionSettings>,
  ) {
    const { cache, pageTokens } = settings;
    this.groupsByLayer = KvGroup.allOf(g, byLayer, kvTypeOf(cache.model.spec, cache), pageTokens);
    this.groups = [...new Set(this.groupsByLayer.values())];
    this.attention = new TiledAttention(g, this.groupsByLayer, byLayer);
    this.fedRope = fedRopeOf(cache.model.spec);
  }

  /** The binding passes over those that the graph does not take. */
  feeds(chunks: readonly Chunk[]): Record<string, Tensor> {
    const { spec } = this.settings.cache.model;
    const positions = chunks.flatMap(({ position, tokens }) =>
      Array.from({ length: tokens }, (_, at) => position + at),
    );
    const tokens = positions.length;
    const feeds = {
      ...adapterFeeds(this.settings, chunks),
      ...chunkRotationFeeds(this.fedRope, chunks),
      hidden: new Tensor(stackHidden(chunks), [1, tokens, streamWidthOf(spec)]),
      positions: new Tensor("int64", positions, [1, tokens]),
      // The head's rotation cannot take an empty tensor.
      logit_rows: chunks.some(({ logitRows }) => logitRows > 0) ? logitRowsOf(chunks) : new Tensor("int32", [0]),
    };
    return Object.assign(feeds, ...this.groups.map((group) => group.feeds(chunks)));
  }

  /** Each chunk's part of `output`. Its new KV, which is in `results`, is stored if its numbers are finite. */
  finish(
    chunks: readonly Chunk[],
    output: Float32Array,
    results: Readonly<Record<string, Tensor>>,
  ): (ChunkOutput | undefined)[] {
    const { spec } = this.settings.cache.model;
    const width = outputWidthOf(spec);
    const last = this.settings.layers.end === spec.layers;
    const lengths = chunks.map(({ logitRows, hidden }) => (last ? logitRows * width : hidden.length));
    const firstTokens = startsOf(chunks.map(({ tokens }) => tokens));
    return splitFloats(output, lengths).map((own, index) => {
      const finite = last ? rowsAreFinite(own, width) : allFinite(own);
      const stored = finite && this.groups.every((group) => group.store(results, chunks[index], firstTokens[index]));
      return stored ? { values: own } : undefined;
    });
  }
}
