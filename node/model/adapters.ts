// LoRA adapters beside a model's weights. The tokens of one run may each have another adapter, or none.
import { adapterLayoutOf } from "../../shared/adapters/layout.js";
import type { Adapter } from "../../shared/generated/ring_service.js";
import { COMPUTE_TYPES, type Part } from "../../shared/model/slab-formats.js";
import { adapterFile } from "../weights/adapter-files.js";
import type { LayerCache } from "../weights/layer-cache.js";
import type { Graph, Value } from "./graph.js";
import type { ProductKernels } from "./kernels.js";
import type { Adapt } from "./unit-weights.js";

export const ANY_ADAPTER_INPUT = "any_adapter";

/** The names of two inputs: whether any token of the run uses the adapter, and a 1 or a 0 for each token. */
export function adapterInputsOf({ fingerprint }: Adapter): { used: string; mask: string } {
  return { used: `uses_${fingerprint}`, mask: `mask_${fingerprint}` };
}

/** An adapter's products are in a branch of their own, so a run pays only for the adapters that it uses. */
export function servedAdapters(
  g: Graph,
  { floatOperator, narrow }: ProductKernels,
  cache: LayerCache,
  adapters: readonly Adapter[],
  layer: number,
): Adapt {
  const type = COMPUTE_TYPES[cache.kernels];
  const layouts = adapters.map((adapter) => ({ adapter, ...adapterLayoutOf(cache.model.spec, adapter, layer) }));
  const onlyIf = (input: string, change: () => Value, unchanged: Value): Value =>
    g.choose(g.input(input, "bool", []), change, () => g.op("Identity", [unchanged]), type);

  function update(adapter: Adapter, [a, b]: readonly Part[], x: Value): Value {
    const file = adapterFile(adapter, layer);
    const times = (input: Value, part: Part): Value =>
      g.op(floatOperator, [input, narrow(g.external(`${file}@${part.offset}`, { file, ...part }))], { transB: 1 });
    const { mask } = adapterInputsOf(adapter);
    return times(g.mul(times(x, a), g.input(mask, type, [`${mask}_rows`, 1])), b);
  }

  return ({ name }, x, product) => {
    const own = layouts.filter(({ matrices }) => matrices.has(name));
    const withEach = (): Value =>
      own.reduce(
        (total, { adapter, matrices }) =>
          onlyIf(
            adapterInputsOf(adapter).used,
            () => g.add(total, update(adapter, matrices.get(name) ?? [], x)),
            total,
          ),
        product,
      );
    return own.length > 1 ? onlyIf(ANY_ADAPTER_INPUT, withEach, product) : withEach();
  };
}
