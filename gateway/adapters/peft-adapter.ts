// An adapter's files, parsed and checked on their own. Which base they suit is decided later.
import { webcrypto } from "node:crypto";
import { TENSOR_PREFIX, WEIGHTS_FILE } from "../../shared/adapters/peft-files.js";
import type { TensorLocation } from "../../shared/checkpoint/location.js";
import { fingerprintOf } from "../../shared/checkpoint/opened.js";
import { bytesOfTensor, readHeader } from "../../shared/checkpoint/safetensors.js";
import { invalid } from "../../shared/errors.js";
import { allFinite, decodeFloats, isFloatType } from "../../shared/floats.js";
import { decodeText, quote } from "../../shared/format.js";
import { ownTurn } from "../event-loop.js";
import { type PeftConfig, readPeftConfig, scalingsOf } from "./peft-config.js";
import type { AdapterFiles } from "./source.js";

const LORA_TENSOR = /^(.+)\.lora_([AB])(?:\.default)?\.weight$/;

/** One module's update, which is B·A × `scale`. */
export interface LoraPair {
  /** As PEFT names it. */
  readonly module: string;
  readonly rank: number;
  readonly scale: number;
  readonly rows: number;
  readonly columns: number;
  /** [rank, columns] and [rows, rank]. */
  read(): [Float32Array, Float32Array];
}

export interface PeftAdapter {
  readonly name: string;
  readonly config: PeftConfig;
  readonly pairs: readonly LoraPair[];
  /** Differs whenever the maths does. */
  readonly fingerprint: string;
}

function byModule(tensors: ReadonlyMap<string, TensorLocation>): Map<string, Record<string, TensorLocation>> {
  const modules = new Map<string, Record<string, TensorLocation>>();
  for (const [name, location] of tensors) {
    const [, path, half] = LORA_TENSOR.exec(name) ?? [];
    if (!path)
      throw invalid(
        `it has the tensor ${quote(name)}, and only lora_A and lora_B of a layer's projections are supported`,
      );
    const module = path.replace(TENSOR_PREFIX, "");
    modules.set(module, { ...modules.get(module), [half]: location });
  }
  if (modules.size === 0) throw invalid(`${WEIGHTS_FILE} has no tensors`);
  return modules;
}

export async function parseAdapter({ name, config: configBytes, weights: given }: AdapterFiles): Promise<PeftAdapter> {
  const config = readPeftConfig(decodeText(configBytes));
  if (!given) throw invalid(`it has no ${WEIGHTS_FILE}; save it with PEFT's save_pretrained, as safetensors`);
  const weights = given;
  const prefix = async (_file: string, maxBytes: number) => ({
    data: weights.subarray(0, maxBytes),
    fileBytes: weights.length,
  });
  const modules = byModule((await readHeader({ prefix }, WEIGHTS_FILE))?.tensors ?? new Map());
  const scalings = scalingsOf(config, [...modules.keys()]);

  function floatsAt(location: TensorLocation): Float32Array {
    const { dtype, offset } = location;
    if (!isFloatType(dtype)) throw invalid(`its tensors are ${dtype}, and must be F32, F16 or BF16`);
    return decodeFloats(weights.subarray(offset, offset + (bytesOfTensor(location) ?? 0)), dtype);
  }
  const pairs = [...modules].map(([module, { A: a, B: b }], index): LoraPair => {
    if (!a || !b) throw invalid(`${quote(module)} has no lora_${a ? "B" : "A"}`);
    const { rank, scale } = scalings[index];
    if (a.shape.length !== 2 || b.shape.length !== 2 || a.shape[0] !== rank || b.shape[1] !== rank) {
      throw invalid(`${quote(module)} has matrices [${a.shape}] and [${b.shape}], but its config implies rank ${rank}`);
    }
    return { module, rank, scale, rows: b.shape[0], columns: a.shape[1], read: () => [floatsAt(a), floatsAt(b)] };
  });
  for (const { module, read } of pairs) {
    await ownTurn();
    if (!read().every(allFinite)) throw invalid(`${quote(module)} has numbers that are not finite`);
  }
  const digest = Buffer.from(await webcrypto.subtle.digest("SHA-256", weights)).toString("hex");
  return { name, config, pairs, fingerprint: fingerprintOf([digest, scalings]) };
}
