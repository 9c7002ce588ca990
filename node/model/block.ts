// The residual stream and the norms are float32 on every device: real models carry values there that overflow float16.
import type { BlockWeights, BranchWeights } from "../../shared/model/parts/block.js";
import { attention, type LayerAttention } from "./attention.js";
import { dense } from "./dense.js";
import { experts } from "./experts.js";
import type { Graph, Value } from "./graph.js";
import { norm } from "./norm.js";
import type { UnitWeights } from "./unit-weights.js";

export function block(g: Graph, w: UnitWeights, weights: BlockWeights, layer: LayerAttention, x: Value): Value {
  function addBranch<Body>(
    residual: Value,
    { before, body, after }: BranchWeights<Body>,
    run: (body: Body, input: Value, wide: boolean) => Value,
  ): Value {
    // Nothing in training bounds a branch that ends in a norm, so such a branch is finished in float32.
    const output = run(body, w.kernels.narrow(norm(g, w, before, residual)), after !== undefined);
    return g.add(residual, after ? norm(g, w, after, output) : output);
  }

  const mixed = addBranch(x, weights.mixer, (body, input, wide) => attention(g, w, body, layer, input, wide));
  return addBranch(mixed, weights.feedForward, (body, input, wide) =>
    body.kind === "dense" ? dense(g, w, body, input, wide) : experts(g, w, body, input),
  );
}
