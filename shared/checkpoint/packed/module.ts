// One quantised module's tensors, checked against its size from their headers alone.
import { invalid, type RingletError } from "../../errors.js";
import { quote } from "../../format.js";
import { wordsFor } from "../encodings/bit-fields.js";
import type { Size } from "../encodings/pieces.js";
import type { Piece, TensorLocation } from "../location.js";
import { bytesOfTensor } from "../safetensors.js";

export const FLOATS = ["F16", "BF16", "F32"];

/** Its methods name a tensor by what follows the module's name. */
export class Module {
  constructor(
    private readonly name: string,
    /** As config.json implies it. */
    readonly size: Size,
    /** All that are not yet part of an entry. */
    private readonly tensors: Map<string, TensorLocation>,
  ) {}

  /** With the shape that it has in its file. */
  find(tensor: string): TensorLocation | undefined {
    const location = this.tensors.get(`${this.name}.${tensor}`);
    return location?.flipped ? { ...location, shape: location.shape.toReversed() } : location;
  }

  get(tensor: string): TensorLocation {
    const location = this.find(tensor);
    if (location) return location;
    throw invalid(`the checkpoint has no tensor ${quote(`${this.name}.${tensor}`)}, which its quantisation calls for`);
  }

  misfit(tensor: string, wanted = "its quantisation"): RingletError {
    const { file, dtype, shape } = this.get(tensor);
    const { rows, columns } = this.size;
    const matrix = `the [${rows},${columns}] matrix that config.json implies`;
    return invalid(
      `tensor ${quote(`${this.name}.${tensor}`)} in ${file} is ${quote(dtype)} [${shape}], which does not fit ${wanted} for ${matrix}`,
    );
  }

  /** Checks a tensor, and removes it from those that are left. */
  take(tensor: string, dtypes: readonly string[], expected: readonly number[]): Piece {
    const location = this.get(tensor);
    const { file, dtype, shape, offset } = location;
    // A single scale is saved as [], [1] or [1, 1], and one for each row with or without a second axis.
    const axes = (sizes: readonly number[]): string => sizes.filter((size) => size !== 1).join();
    if (!dtypes.includes(dtype) || axes(shape) !== axes(expected)) {
      throw this.misfit(tensor, `${dtypes.join(" or ")} [${expected}]`);
    }
    this.tensors.delete(`${this.name}.${tensor}`);
    return { file, dtype, offset, bytes: bytesOfTensor(location) ?? 0 };
  }

  /** The one of `choices` at which a row of the matrix takes as many words as `axis` of a tensor has. */
  bitsOf(tensor: string, axis: number, choices: readonly number[]): number {
    const words = this.get(tensor).shape[axis];
    const bits = choices.find((choice) => wordsFor(this.size.columns, choice) === words);
    if (!bits) throw this.misfit(tensor, `levels of ${choices.join(", ")} bits`);
    return bits;
  }
}
