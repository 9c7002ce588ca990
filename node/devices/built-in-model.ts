// A tiny model with fixed pseudo-random weights, made in memory, for checking a device.

import type { ByteSource } from "../../shared/checkpoint/store.js";
import { bytesOf } from "../../shared/floats.js";
import { specOf } from "../../shared/model/families/index.js";
import { type Manifest, type Model, modelOf } from "../../shared/model/manifest.js";
import { storedShape, unitsOf, weightsOf } from "../../shared/model/weights.js";

/** Grouped heads, head norms, rope and biases: between them, every operator that a family uses heavily. */
const CONFIG = {
  model_type: "qwen3",
  num_hidden_layers: 2,
  hidden_size: 128,
  intermediate_size: 256,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  vocab_size: 256,
  attention_bias: true,
};

export function builtInModel(headDim: number): Model & ByteSource {
  const config = { ...CONFIG, head_dim: headDim };
  const spec = specOf(config);
  const tensors: Manifest["tensors"] = {};
  const values: number[] = [];
  let state = 1;
  for (const weight of unitsOf(spec, { start: 0, end: spec.layers }).flatMap((unit) => weightsOf(spec, unit))) {
    // The last norm's gain is even, because it is folded into the head.
    const [centre, spread] = weight.name.endsWith("norm") ? [1, weight.balancedBy ? 0 : 0.3] : [0, 0.1];
    for (const source of weight.sources) {
      tensors[source.tensor] = {
        file: "weights",
        dtype: "F32",
        shape: storedShape(weight, source),
        offset: 4 * values.length,
      };
      for (let i = 0; i < source.rows * weight.columns; i++) {
        state = (state * 48271) % 0x7fffffff;
        // Three levels, which 4 and 8 bits both hold exactly, so that any error is the device's.
        values.push(centre + spread * ((state % 3) - 1));
      }
    }
  }
  const bytes = bytesOf(Float32Array.from(values));
  return {
    ...modelOf({
      name: "built-in",
      fingerprint: String(headDim).padStart(16, "0"),
      config,
      files: { weights: bytes.length },
      tensors,
    }),
    async *read(_file, start, end) {
      yield bytes.subarray(start, end);
    },
    close: async () => {},
  };
}
