import { invalid } from "../../errors.js";
import { isFloatType } from "../../floats.js";
import { quote } from "../../format.js";
import type { TensorLocation } from "../location.js";
import { alternating, wholeOf } from "./alternate.js";
import type { Encoding } from "./encoding.js";
import { fp8Encoding, isFp8Type } from "./fp8.js";
import { BLOCK_TYPES } from "./ggml-blocks.js";
import { MXFP4_PAIRS, mxfp4Encoding } from "./mxfp4.js";
import { packedEncoding } from "./packed.js";
import { isPackedType } from "./packed-layouts.js";
import { flattened, withChannelsFirst, withFramesJoined } from "./reshaped.js";
import { blockEncoding, floatEncoding } from "./row-major.js";

export function encodingOf(tensor: string, location: TensorLocation): Encoding {
  const { dtype, file, packing, channelsLast } = location;
  if (location.alternate !== undefined) return alternating(encodingOf(tensor, wholeOf(location)), location);
  if (isFloatType(dtype) && location.secondFrame !== undefined) {
    const shape = location.shape.toSpliced(2, 1);
    const frames = [location.offset, location.secondFrame].map((offset) =>
      floatEncoding({ ...location, shape, offset }, dtype),
    );
    return withFramesJoined(frames, shape);
  }
  if (isFloatType(dtype)) {
    const encoding = floatEncoding(location, dtype);
    return channelsLast ? withChannelsFirst(encoding, location.shape) : encoding;
  }
  if (packing && isFp8Type(dtype)) return fp8Encoding(location, packing, dtype);
  if (packing && dtype === MXFP4_PAIRS) return mxfp4Encoding(location, packing);
  if (packing && isPackedType(dtype)) {
    const encoding = packedEncoding(tensor, location, packing, dtype);
    return packing.flat ? flattened(encoding, location.shape) : encoding;
  }
  const blocks = BLOCK_TYPES.get(dtype);
  if (blocks) return blockEncoding(location, blocks);
  throw invalid(
    `tensor ${quote(tensor)} in ${file} is ${quote(dtype)}; without a quantisation that gives it scales, only BF16, F16 and F32 are supported`,
  );
}
