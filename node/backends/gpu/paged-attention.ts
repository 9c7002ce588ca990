import { ABSENT, type ExternalTensor, type Graph, type Value } from "../../model/graph.js";
import type { AttentionKernel } from "../../model/kernels.js";
import { type AttentionSettings, ropeValues } from "../attention-settings.js";

/** PagedAttention's optional inputs between the rope tables and the length bounds. */
const UNUSED_INPUTS = 6;

/**
 * Attention on a GPU, for a ragged batch. The pools are initializers that the operator updates in place, so KV
 * never leaves the device. They are read from a file of zeros: pools made by identical ConstantOfShape nodes
 * would be merged into one.
 */
export class PagedAttention implements AttentionKernel {
  readonly roundsKeys = false;
  readonly tokenAxes = ["tokens"];

  constructor(
    private readonly g: Graph,
    /** [pages, pageTokens, kvHeads, headDim]. */
    private readonly emptyPool: ExternalTensor,
    private readonly settingsOf: (layer: number) => AttentionSettings,
  ) {}

  attend(layer: number, q: Value, k: Value, v: Value): Value {
    const { g } = this;
    const settings = this.settingsOf(layer);
    const inputs = [
      q,
      k,
      v,
      g.external(`keys_${layer}`, this.emptyPool),
      g.external(`values_${layer}`, this.emptyPool),
      g.input("token_starts", "int32", ["batch_and_end"]),
      g.input("past_tokens", "int32", ["batch"]),
      g.input("page_table", "int32", ["batch", "table"]),
      ...(settings.rope ? ropeValues(g, settings.rope) : [ABSENT, ABSENT]),
      ...Array.from({ length: UNUSED_INPUTS }, () => ABSENT),
      // The longest chunk and context. Without them every layer would wait to read the lengths back.
      g.input("length_bounds", "int32", [2]),
    ];
    const { heads, kvHeads } = settings;
    return g.op("ms.PagedAttention", inputs, {
      num_heads: heads,
      kv_num_heads: kvHeads,
      do_rotary: settings.rope ? 1 : 0,
      ...(settings.scale && { scale: { float: settings.scale } }),
      ...(settings.window && { local_window_size: settings.window }),
    });
  }
}
