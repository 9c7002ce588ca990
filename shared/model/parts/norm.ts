import type { Conversion, Weight, WeightList } from "../weight-list.js";

export interface Norm {
  /** A layer norm subtracts the mean and has a bias. */
  readonly kind: "rms" | "layer";
  readonly epsilon: number;
  /** Added to every gain in the checkpoint. */
  readonly gainOffset?: number;
  readonly module: string;
}

export interface NormWeights {
  readonly spec: Norm;
  readonly gain: Weight;
  readonly bias?: Weight;
}

export function declareNorm(
  list: WeightList,
  name: string,
  spec: Norm,
  rows: number,
  conversion?: Conversion,
): NormWeights {
  const { kind, module, gainOffset } = spec;
  return {
    spec,
    gain: list.vector(name, `${module}.weight`, rows, { ...conversion, offset: gainOffset }),
    bias: kind === "layer" ? list.vector(`${name}.bias`, `${module}.bias`, rows, conversion) : undefined,
  };
}
