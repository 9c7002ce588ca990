import { invalid } from "../../errors.js";
import { isFloatType } from "../../floats.js";
import { quote } from "../../format.js";
import type { TensorLocation } from "../location.js";
import type { Encoding } from "./encoding.js";
import { BLOCK_TYPES } from "./ggml-blocks.js";
import { blockEncoding, floatEncoding } from "./row-major.js";

export function encodingOf(tensor: string, location: TensorLocation): Encoding {
  const { dtype, file } = location;
  if (isFloatType(dtype)) return floatEncoding(location, dtype);
  const blocks = BLOCK_TYPES.get(dtype);
  if (blocks) return blockEncoding(location, blocks);
  throw invalid(`tensor ${quote(tensor)} in ${file} is ${quote(dtype)}; only BF16, F16 and F32 are supported`);
}
