// Where an adapter's matrices lie in the bytes of one layer, which a gateway sends and a node caches.
import { invalid } from "../errors.js";
import { quote } from "../format.js";
import type { Adapter } from "../generated/ring_service.js";
import { bytesIn, type Part } from "../model/slab-formats.js";
import type { ModelSpec } from "../model/spec.js";
import { weightsOf } from "../model/weights.js";

export interface AdapterLayout {
  /** A and B, by the name of the weight that they adapt. */
  readonly matrices: ReadonlyMap<string, readonly [Part, Part]>;
  readonly bytes: number;
}

export function adapterLayoutOf(spec: ModelSpec, { weights }: Adapter, layer: number): AdapterLayout {
  const matrices = new Map<string, [Part, Part]>();
  let size = 0;
  function place(...dims: number[]): Part {
    const bytes = bytesIn({ type: "float32", dims });
    size += bytes;
    return { type: "float32", dims, bytes, offset: size - bytes };
  }
  for (const { name, rank } of weights.filter((weight) => weight.layer === layer)) {
    const weight = weightsOf(spec, layer).find((each) => each.name === name);
    if (!weight) throw invalid(`layer ${layer} has no weight ${quote(name)} to adapt`);
    matrices.set(name, [place(rank, weight.columns), place(weight.rows, rank)]);
  }
  return { matrices, bytes: size };
}
