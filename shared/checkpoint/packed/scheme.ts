import { invalid, type RingletError } from "../../errors.js";

/** What a quantised checkpoint's config says that its tensors' shapes do not. */
export interface Scheme {
  readonly format: "AWQ" | "GPTQ" | "compressed-tensors" | "FP8" | "MLX" | "MXFP4";
  /** The rows and columns that share a scale, in any of its modules. They settle a last tile that is cut short. */
  readonly tiles: readonly (readonly [number, number])[];
  /** Whether all of its modules are symmetric, or none. Undefined when they differ, or it does not say. */
  readonly symmetric?: boolean;
  /** Whether any module has GPTQ's `desc_act`. */
  readonly reordered?: boolean;
  readonly zerosLessOne?: boolean;
}

export function unsupported(what: string): RingletError {
  return invalid(
    `it is quantised with ${what}, which is not supported; use the original, or a GGUF, AWQ (gemm), GPTQ, ` +
      "compressed-tensors (INT or FP8), FP8 or MLX (affine or mxfp4) version",
  );
}

/** The value that all of `values` have. Undefined if they differ. */
export function agreed(values: readonly (boolean | null | undefined)[]): boolean | undefined {
  return values.every((value) => value === values[0]) ? (values[0] ?? undefined) : undefined;
}
