// Tiny models with fixed pseudo-random weights, made in memory, for checking a device.

import { createHash } from "node:crypto";
import type { ByteSource } from "../../shared/checkpoint/store.js";
import { bytesOf } from "../../shared/floats.js";
import { specOf } from "../../shared/model/families/index.js";
import { type Manifest, type Model, modelOf } from "../../shared/model/manifest.js";
import type { Weight } from "../../shared/model/weight-list.js";
import { storedShape, unitsOf, weightsOf } from "../../shared/model/weights.js";

const SIZES = {
  num_hidden_layers: 2,
  hidden_size: 128,
  intermediate_size: 256,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  vocab_size: 256,
};

export interface BuiltIn {
  /** Its config.json, apart from SIZES. */
  readonly config: Readonly<Record<string, unknown>>;
  /** Multiplies the weights that write to the residual stream. Default: 1. */
  readonly streamScale?: number;
}

/** `level` is -1, 0 or 1: three levels, which 4 and 8 bits both hold exactly, so that any error is the device's. */
function weightAt(
  { name, balancedBy }: Weight,
  row: number,
  column: number,
  level: number,
  streamScale: number,
): number {
  // The router reads only one large value of each token, so that no rounding can change which experts it picks.
  if (name === "tokens" && column === 0) return streamScale * (row % 2 === 0 ? 1 : -1);
  if (name.startsWith("out") && row === 0) return 0;
  if (name === "router") return column === 0 ? row - 1.5 : 0;
  // That value is made small again for the experts, whose input WebGPU rounds to bytes that share a scale.
  if (name === "feed_forward_norm" && row === 0) return 0.2;
  // The last norm's gain is even, because it is folded into the head.
  if (name.endsWith("norm")) return balancedBy ? 1 : 1 + 0.3 * level;
  return (/^(tokens|out|(experts\.)?down)\b/.test(name) ? streamScale : 1) * 0.1 * level;
}

export function builtInModel(builtIn: BuiltIn): Model & ByteSource {
  const config = { ...SIZES, ...builtIn.config };
  const spec = specOf(config);
  const tensors: Manifest["tensors"] = {};
  const values: number[] = [];
  let state = 1;
  for (const weight of unitsOf(spec, { start: 0, end: spec.layers }).flatMap((unit) => weightsOf(spec, unit))) {
    const { columns } = weight;
    for (const source of weight.sources) {
      tensors[source.tensor] = {
        file: "weights",
        dtype: "F32",
        shape: storedShape(weight, source),
        offset: 4 * values.length,
      };
      for (let i = 0; i < source.rows * columns; i++) {
        state = (state * 48271) % 0x7fffffff;
        values.push(weightAt(weight, Math.floor(i / columns), i % columns, (state % 3) - 1, builtIn.streamScale ?? 1));
      }
    }
  }
  const bytes = bytesOf(Float32Array.from(values));
  return {
    ...modelOf({
      name: "built-in",
      fingerprint: createHash("sha256").update(JSON.stringify(builtIn)).digest("hex").slice(0, 16),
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
