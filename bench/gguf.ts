// Writes a checkpoint as GGUF, so that Ringlet and the peer can run one file.
import { checkpointOf } from "../shared/checkpoint/checkpoint.js";
import { ARCHITECTURES } from "../shared/checkpoint/gguf/architectures/index.js";
import { modelRoles } from "../shared/checkpoint/gguf/model-roles.js";
import type { Changes, Role } from "../shared/checkpoint/gguf/roles.js";
import { valuesIn } from "../shared/checkpoint/location.js";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { hasTiedHead, type ModelSpec } from "../shared/model/spec.js";
import { type GgmlType, TYPES } from "./ggml-blocks.js";
import { type GgufTensor, writeGgufFile } from "./gguf-file.js";
import { architectureNameOf, fieldsOf } from "./gguf-keys.js";

export type GgufQuant = "Q8_0" | "Q4_0" | "Q4_K_M";

const FILE_TYPE_NUMBERS: Readonly<Record<GgufQuant, number>> = { Q4_0: 2, Q8_0: 7, Q4_K_M: 15 };

export async function readTensor(model: OpenModel, name: string): Promise<Float32Array> {
  const { shape } = model.manifest.tensors[name];
  const values = new Float32Array(valuesIn(shape));
  const rows = { from: 0, to: shape[0], columns: values.length / shape[0] };
  let at = 0;
  for await (const some of checkpointOf(model.manifest, model.read).floats(name, rows)) {
    values.set(some, at);
    at += some.length;
  }
  return values;
}

/** llama.cpp's Llama rotates neighbouring dimensions, where transformers pairs a head's two halves. */
function interleaveHalves(values: Float32Array, columns: number, headDim: number): Float32Array {
  const out = new Float32Array(values.length);
  for (let row = 0; row < values.length / columns; row++) {
    const within = row % headDim;
    const from = row - within + (within >> 1) + ((within % 2) * headDim) / 2;
    out.set(values.subarray(from * columns, (from + 1) * columns), row * columns);
  }
  return out;
}

function withChanges(
  values: Float32Array,
  rows: number,
  { interleaved, added, negatedExp }: Changes = {},
): Float32Array {
  if (interleaved) return interleaveHalves(values, values.length / rows, interleaved);
  if (negatedExp) return values.map((value) => -Math.exp(value));
  return added ? values.map((value) => value + added) : values;
}

/** Q4_K_M gives more bits to the first and last eighth of the layers, and to every third between them. */
function getsMoreBits(layer: number, layers: number): boolean {
  const eighth = Math.floor(layers / 8);
  return layer < eighth || layer >= Math.floor((7 * layers) / 8) || (layer - eighth) % 3 === 2;
}

/** As llama-quantize chooses it, for rows that 256 divides. */
function matrixTypeOf(name: string, quant: GgufQuant, spec: ModelSpec): GgmlType {
  if (quant === "Q8_0") return quant;
  if (name === (hasTiedHead(spec) ? "token_embd.weight" : "output.weight")) return "Q6_K";
  if (quant === "Q4_0") return quant;
  const layer = /^blk\.(\d+)\.(attn_v|attn_qkv|ffn_down)/.exec(name)?.[1];
  return layer && getsMoreBits(Number(layer), spec.layers) ? "Q6_K" : "Q4_K";
}

function typeOf(model: OpenModel, name: string, shape: readonly number[], quant: GgufQuant): GgmlType {
  if (shape.length === 1 || /gate_inp|conv1d|\.bias$/.test(name)) return "F32";
  // Every published file of gpt-oss has its experts as they were trained.
  if (name.includes("_exps") && architectureNameOf(model) === "gpt-oss") return "MXFP4";
  const chosen = matrixTypeOf(name, quant, model.spec);
  return shape[shape.length - 1] % TYPES[chosen].values === 0 ? chosen : "Q8_0";
}

function shapeOf({ manifest, spec }: OpenModel, { name, tensors, stack }: Role): number[] {
  const { shape } = manifest.tensors[tensors[0]];
  const [{ mixer }] = spec.blocks;
  if (mixer.kind === "delta" && name.includes("conv1d")) return [valuesIn(shape) / mixer.taps, mixer.taps];
  return stack ? [stack, ...shape] : shape;
}

function tensorOf(model: OpenModel, role: Role, quant: GgufQuant): GgufTensor {
  const shape = shapeOf(model, role);
  async function* parts(): AsyncGenerator<Float32Array> {
    for (const tensor of role.tensors) yield withChanges(await readTensor(model, tensor), shape[0], role.changes);
  }
  return { name: role.name, shape, type: typeOf(model, role.name, shape, quant), parts };
}

export function writeGguf(model: OpenModel, quant: GgufQuant, path: string): Promise<void> {
  const { spec, manifest } = model;
  const has = (name: string): boolean => name === "output.weight" && !hasTiedHead(spec);
  const roles = [...modelRoles(spec, ARCHITECTURES[architectureNameOf(model)], has)];
  const tensors = roles
    .filter(({ tensors }) => tensors[0] in manifest.tensors)
    .map((role) => tensorOf(model, role, quant));
  return writeGgufFile(fieldsOf(model, FILE_TYPE_NUMBERS[quant]), tensors, path);
}
