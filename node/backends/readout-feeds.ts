// The inputs that tell a readout which rows belong to which of a step's passes.
import { Tensor } from "onnxruntime-node";
import type { Gathering, PoolingMode } from "../../shared/model/parts/readout.js";
import { sum } from "../../shared/sum.js";
import { startsOf } from "./tensors.js";

/** One input of an encoder. */
export interface PassInput {
  readonly tokens: number;
  /** The indexes of the tokens that its output is made from. */
  readonly rows: readonly number[];
}

function ints(values: readonly number[], dims = [values.length]): Tensor {
  return new Tensor(Int32Array.from(values), dims);
}

/** Each row's share of the pooled row. */
function sharesOf(mode: PoolingMode, rows: readonly number[]): number[] {
  if (mode !== "weightedmean") return rows.map(() => 1 / (mode === "mean" ? rows.length : Math.sqrt(rows.length)));
  const total = sum(rows) + rows.length;
  return rows.map((row) => (row + 1) / total);
}

export function readoutFeeds(gathering: Gathering, inputs: readonly PassInput[]): Record<string, Tensor> {
  const starts = startsOf(inputs.map(({ tokens }) => tokens));
  const listed = inputs.map(({ rows }, index) => rows.map((row) => starts[index] + row));
  if (gathering.kind === "each" || gathering.kind === "squares") return { logit_rows: ints(listed.flat()) };

  const longest = Math.max(...listed.map(({ length }) => length));
  const padded = (values: readonly number[], filler: number): number[] =>
    values.concat(Array(longest - values.length).fill(filler));
  const lasts = listed.map((rows) => rows[rows.length - 1]);
  const feeds: Record<string, Tensor> = {
    cls: ints(starts),
    lasttoken: ints(lasts),
    padded_rows: ints(
      listed.flatMap((rows, index) => padded(rows, lasts[index])),
      [inputs.length, longest],
    ),
  };
  for (const mode of gathering.kind === "pool" ? gathering.modes : []) {
    const shares = (): number[] => inputs.flatMap(({ rows }) => padded(sharesOf(mode, rows), 0));
    feeds[mode] ??= new Tensor("float32", shares(), [inputs.length, 1, longest]);
  }
  return feeds;
}
