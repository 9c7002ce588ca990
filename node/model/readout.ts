// From the last hidden states to an embedding, a classifier's logits or a picture's features.
import {
  gatheredWidth,
  type PoolingMode,
  type ProbeWeights,
  type ReadoutWeights,
} from "../../shared/model/parts/readout.js";
import type { Linear } from "../../shared/model/weight-list.js";
import { ACTIVATIONS, dense } from "./dense.js";
import type { Graph, Value } from "./graph.js";
import { norm } from "./norm.js";
import { Float32Residual } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

/** From [rows, columns] to [rows, outputs], both float32. */
export function project(g: Graph, w: UnitWeights, linear: Linear, x: Value): Value {
  const { narrow, widen } = w.kernels;
  return g.reshape(widen(w.linear(linear, narrow(x))), -1, linear.matrix.rows);
}

function listedRows(g: Graph, x: Value): Value {
  return g.op("Gather", [x, g.input("logit_rows", "int32", ["rows"])]);
}

/** [inputs, longest, hidden]. A shorter input repeats its last row. */
function paddedRows(g: Graph, x: Value): Value {
  return g.op("Gather", [x, g.input("padded_rows", "int32", ["inputs", "longest"])]);
}

/** `readoutFeeds` makes the inputs that are named after the modes. */
function pool(g: Graph, mode: PoolingMode, x: Value, hidden: number): Value {
  if (mode === "cls" || mode === "lasttoken") return g.op("Gather", [x, g.input(mode, "int32", ["inputs"])]);
  const rows = paddedRows(g, x);
  // ReduceMax would need cuDNN.
  if (mode === "max") return g.reshape(g.ops("TopK", [rows, g.ints(1)], [true, true], { axis: 1 })[0], -1, hidden);
  return g.reshape(g.op("MatMul", [g.input(mode, "float32", ["inputs", 1, "longest"]), rows]), -1, hidden);
}

/** Every input has the same number of rows, as tiles do. */
function probe(g: Graph, w: UnitWeights, weights: ProbeWeights, x: Value, hidden: number): Value {
  const { heads } = weights.spec;
  const headDim = hidden / heads;
  const thirds = (rows: Value): Value[] => g.split(project(g, w, weights.qkv, rows), hidden, hidden, hidden);
  const byHead = (rows: Value): Value => g.reshape(paddedRows(g, rows), 0, 0, heads, headDim);
  const [query] = thirds(g.reshape(w.vector(weights.query), 1, hidden));
  const [, keys, values] = thirds(x);
  const scaled = g.mul(g.reshape(query, heads, headDim), g.float(headDim ** -0.5));
  const shares = g.op("Softmax", [g.op("ReduceSum", [g.mul(byHead(keys), scaled), g.ints(3)])], { axis: 1 });
  const attended = g.reshape(g.op("ReduceSum", [g.mul(shares, byHead(values)), g.ints(1)]), -1, hidden);
  const stream = new Float32Residual(g, project(g, w, weights.out, attended));
  stream.add(w, { before: weights.norm, body: weights.dense }, (branch) => dense(g, w, weights.dense, branch));
  return g.reshape(stream.total(), -1, hidden);
}

function gather(g: Graph, w: UnitWeights, weights: ReadoutWeights, x: Value, hidden: number): Value {
  const { gathering } = weights.spec;
  const normed = (rows: Value): Value => norm(g, w, weights.norm, rows);
  if (weights.probe) return probe(g, w, weights.probe, normed(x), hidden);
  if (gathering.kind === "pool") {
    const rows = normed(x);
    return g.op(
      "Concat",
      gathering.modes.map((mode) => pool(g, mode, rows, hidden)),
      { axis: -1 },
    );
  }
  const rows = normed(listedRows(g, x));
  if (gathering.kind !== "squares") return rows;
  // The rows are listed square by square.
  const count = gathering.side ** 2;
  const merged = gathering.averaged
    ? g.mul(g.op("ReduceSum", [g.reshape(rows, -1, count, hidden), g.ints(1)]), g.float(1 / count))
    : rows;
  return g.reshape(merged, -1, gatheredWidth(gathering, hidden));
}

/** [rows, width], in float32. */
export function readout(g: Graph, w: UnitWeights, weights: ReadoutWeights, states: Value, hidden: number): Value {
  let x = norm(g, w, weights.gatheredNorm, gather(g, w, weights, g.reshape(states, -1, hidden), hidden));
  for (const { spec, linear, norm: after } of weights.projections) {
    x = project(g, w, linear, x);
    x = norm(g, w, after, spec.activation ? ACTIVATIONS[spec.activation](g, x, 1) : x);
  }
  return x;
}
