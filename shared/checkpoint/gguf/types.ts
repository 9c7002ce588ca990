// What GGUF's numbers for types stand for.
import { RingletError } from "../../errors.js";
import { isFloatType } from "../../floats.js";
import { BLOCK_TYPES } from "../encodings/ggml-blocks.js";

type Names = Readonly<Record<number, string | undefined>>;

// biome-ignore format: a table
export const TENSOR_TYPES: Names = {
  0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 10: "Q2_K", 11: "Q3_K",
  12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S",
  20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64",
  29: "IQ1_M", 30: "BF16", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4",
  40: "NVFP4", 41: "Q1_0", 42: "Q2_0",
};

/** The mixtures of types that `general.file_type` names, and that hold only supported ones. */
// biome-ignore format: a table
export const FILE_TYPES: Names = {
  2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L",
  14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 21: "Q2_K_S", 25: "IQ4_NL", 30: "IQ4_XS",
  38: "MXFP4_MOE",
};

export function isSupported(type: string): boolean {
  return isFloatType(type) || BLOCK_TYPES.has(type);
}

/** A tensor type that is not supported. `readGgufContents` catches it, to add the tags that would work. */
export class UnsupportedType extends RingletError {
  constructor(message: string) {
    super("invalid", message);
  }
}
