// Picks each row's best logits on the device, so that a step brings down 2 KB a row and not the whole vocabulary.
import type { Graph, Value } from "../../model/graph.js";
import { SHORTLIST_TOKENS, type Shortlist } from "../backend.js";

/** Below any logit, and still finite when it is divided by the least temperature. */
const PADDING = -1e30;

/** The best `count` of each row of `width` logits, and their ids as floats, by sorts of at most `sortWidth`. */
function tournament(g: Graph, logits: Value, width: number, count: number, sortWidth: number): [Value, Value] {
  const best = (x: Value): Value[] => g.top(x, count);
  // A power of two, so that the winners of one round divide evenly in the next.
  const groupsFor = (entrants: number): number => 2 ** Math.ceil(Math.log2(Math.max(1, entrants / sortWidth)));

  let groups = groupsFor(width);
  const size = Math.ceil(width / groups);
  const spare = groups * size - width;
  const padded = spare > 0 ? g.op("Pad", [logits, g.ints(0, 0, 0, spare), g.scalar("float32", PADDING)]) : logits;
  let [values, places] = best(g.reshape(padded, 0, groups, size));
  const multiples = (name: string, dims: number[], step: number): Value =>
    g.constant(
      name,
      "float32",
      dims,
      Float32Array.from({ length: dims[0] }, (_, index) => index * step),
    );
  // A lookup, because WebGPU cannot cast from int64.
  let ids = g.op("Gather", [multiples("places", [size], 1), places]);
  if (groups > 1) ids = g.add(ids, multiples("first_ids", [groups, 1], size));
  while (groups > 1) {
    groups = groupsFor(groups * count);
    [values, places] = best(g.reshape(values, 0, groups, -1));
    ids = g.op("GatherElements", [g.reshape(ids, 0, groups, -1), places], { axis: 2 });
  }
  return [g.reshape(values, 0, count), g.reshape(ids, 0, count)];
}

/** For each row: logits, their ids, and the mass. They are one tensor, since WebGPU waits for each that comes down. */
export function shortlists(g: Graph, logits: Value, sampledVocabulary: number, sortWidth: number): Value {
  const firstColumns = (x: Value, count: number): Value => g.op("Slice", [x, g.ints(0), g.ints(count), g.ints(1)]);
  const real = firstColumns(logits, sampledVocabulary);
  const count = Math.min(SHORTLIST_TOKENS, sampledVocabulary);
  const [values, ids] = tournament(g, real, sampledVocabulary, count, sortWidth);
  const behind = g.op("Sub", [real, firstColumns(values, 1)]);
  const weights = g.op("Exp", [g.op("Div", [behind, g.input("temperatures", "float32", ["rows", 1])])]);
  // A NaN is never among the best, so it shows only in the mass.
  return g.op("Concat", [values, ids, g.op("ReduceSum", [weights, g.ints(1)])], { axis: 1 });
}

export function readShortlists(data: Float32Array, rows: number): Shortlist[] {
  const width = data.length / rows;
  const count = (width - 1) / 2;
  return Array.from({ length: rows }, (_, row) => {
    const own = data.subarray(row * width, (row + 1) * width);
    return { logits: own.subarray(0, count), ids: Array.from(own.subarray(count, -1)), mass: own[width - 1] };
  });
}
