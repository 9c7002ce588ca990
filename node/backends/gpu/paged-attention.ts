import { ABSENT, type ExternalTensor, type Graph, type Value } from "../../model/graph.js";
import type { AttentionKernel, Projections } from "../../model/kernels.js";
import { rmsNorm } from "../../model/norm.js";
import { type AttentionSettings, ropeValues } from "../attention-settings.js";
import { applyRope } from "../rotation.js";

export interface PagedSettings extends AttentionSettings {
  /** [pages, pageTokens, kvHeads, headDim]. */
  readonly emptyPool: ExternalTensor;
}

/**
 * Attention on a GPU, for a ragged batch. The pools are initializers that the operator updates in place, so KV
 * never leaves the device. They are read from a file of zeros: pools made by identical ConstantOfShape nodes
 * would be merged into one.
 */
export class PagedAttention implements AttentionKernel {
  readonly tokenAxes = ["tokens"];

  constructor(
    private readonly g: Graph,
    private readonly settingsOf: (layer: number) => PagedSettings,
    /** An encoder needs no layer's KV afterwards, so all of its layers use one pool. */
    private readonly encoder?: { readonly causal: boolean },
  ) {}

  attend(layer: number, projections: Projections): Value {
    const { g, encoder } = this;
    const { qkv, shrink, norms, sinks } = this.rotatedIfFed(this.settingsOf(layer), projections);
    const {
      heads,
      kvHeads,
      headDim,
      rope,
      window,
      looksAhead,
      keepsWindowOnly,
      emptyPool,
      scale = 1 / Math.sqrt(headDim),
    } = this.settingsOf(layer);
    const pool = encoder ? 0 : layer;
    const unused = [ABSENT, ABSENT];
    const inputs = [
      qkv,
      ...unused,
      g.external(`keys_${pool}`, emptyPool),
      g.external(`values_${pool}`, emptyPool),
      g.input("token_starts", "int32", ["batch_and_end"]),
      g.input("past_tokens", "int32", ["batch"]),
      g.input(keepsWindowOnly ? "window_table" : "page_table", "int32", ["batch", "table"]),
      ...(rope ? ropeValues(g, rope) : unused),
      ABSENT,
      sinks ? g.cast(sinks, "float16") : ABSENT,
      ...(norms ? [g.cast(norms.queryGain, "float16"), g.cast(norms.keyGain, "float16")] : unused),
      ...unused,
      // The longest chunk and context. Without them every layer would wait to read the lengths back.
      g.input("length_bounds", "int32", [3]),
    ];
    const attributes = {
      num_heads: heads,
      kv_num_heads: kvHeads,
      do_rotary: rope ? 1 : 0,
      ...(rope?.interleaved && { rotary_interleaved: 1 }),
      // Their norms bring Q and K back to full size. Without those, the scale must.
      scale: { float: norms ? scale : scale * shrink ** 2 },
      ...(norms && { qk_norm_epsilon: { float: norms.epsilon / shrink ** 2 } }),
      ...(window && { local_window_size: window }),
    };
    const causal = (): Value => g.op("ms.PagedAttention", inputs, attributes);
    const mutual = (): Value => g.op("ms.PagedAttention", inputs, { ...attributes, is_causal: 0 });
    if (looksAhead) return g.choose(g.input("mutual", "bool", []), mutual, causal, "float16");
    return encoder?.causal === false ? mutual() : causal();
  }

  /** Applies a fed rope before the operator. The heads' norms come before rope, so they are applied here too. */
  private rotatedIfFed({ heads, kvHeads, headDim, fedRope }: PagedSettings, projections: Projections): Projections {
    const { g } = this;
    if (!fedRope) return projections;
    const { qkv, norms, ...rest } = projections;
    const [q, k, v] = g.split(qkv, heads * headDim, kvHeads * headDim, kvHeads * headDim);
    const prepared = (x: Value, count: number, gain: Value | undefined): Value => {
      const wide = g.reshape(g.cast(x, "float32"), -1, count, headDim);
      const normed = norms && gain ? rmsNorm(g, wide, gain, norms.epsilon) : wide;
      return g.cast(g.reshape(applyRope(g, normed, count, headDim, fedRope), -1, count * headDim), "float16");
    };
    return { ...rest, qkv: g.concat(prepared(q, heads, norms?.queryGain), prepared(k, kvHeads, norms?.keyGain), v) };
  }
}
