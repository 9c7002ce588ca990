// Writes a checkpoint of any supported shape with random weights: speed and memory depend on the shape alone.
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { headerFor } from "../shared/checkpoint/safetensors.js";
import { specOf } from "../shared/model/families/index.js";
import type { ModelSpec } from "../shared/model/spec.js";
import { storedShape, unitsOf, weightsOf } from "../shared/model/weights.js";
import { sum } from "../shared/sum.js";
import { byteLevelSpelling } from "../shared/text/token-bytes.js";

export const LLAMA2_7B = {
  model_type: "llama",
  num_hidden_layers: 32,
  hidden_size: 4096,
  intermediate_size: 11008,
  num_attention_heads: 32,
  num_key_value_heads: 32,
  vocab_size: 32000,
  max_position_embeddings: 4096,
  rms_norm_eps: 1e-5,
  rope_theta: 10_000,
  tie_word_embeddings: false,
};

export const QWEN3_0_6B = {
  model_type: "qwen3",
  num_hidden_layers: 28,
  hidden_size: 1024,
  intermediate_size: 3072,
  num_attention_heads: 16,
  num_key_value_heads: 8,
  head_dim: 128,
  vocab_size: 151936,
  max_position_embeddings: 40960,
  rms_norm_eps: 1e-6,
  rope_theta: 1_000_000,
  tie_word_embeddings: true,
};

/** Few layers and a small vocabulary, so that a round takes minutes and the head does not outweigh the layers. */
const SHORTENED = {
  num_hidden_layers: 4,
  vocab_size: 49152,
  max_position_embeddings: 40960,
  tie_word_embeddings: false,
};

export const LLAMA3_8B = {
  ...SHORTENED,
  model_type: "llama",
  hidden_size: 4096,
  intermediate_size: 14336,
  num_attention_heads: 32,
  num_key_value_heads: 8,
  rms_norm_eps: 1e-5,
  rope_theta: 500_000,
};

export const LLAMA3_8B_WHOLE = { ...LLAMA3_8B, num_hidden_layers: 32, vocab_size: 128_256 };

export const QWEN3_30B_A3B = {
  ...SHORTENED,
  model_type: "qwen3_moe",
  hidden_size: 2048,
  num_experts: 128,
  num_experts_per_tok: 8,
  moe_intermediate_size: 768,
  norm_topk_prob: true,
  num_attention_heads: 32,
  num_key_value_heads: 4,
  head_dim: 128,
  rms_norm_eps: 1e-6,
  rope_theta: 1_000_000,
};

/** Three gated delta layers and one that attends, as in each four of the real models. */
const QWEN35 = {
  ...SHORTENED,
  num_attention_heads: 16,
  head_dim: 256,
  linear_num_key_heads: 16,
  linear_num_value_heads: 32,
  linear_key_head_dim: 128,
  linear_value_head_dim: 128,
  // GGUF's order, which is as good as any for random weights.
  linear_tiled_heads: true,
  rms_norm_eps: 1e-6,
  rope_theta: 10_000_000,
};

export const QWEN35_9B = {
  ...QWEN35,
  model_type: "qwen3_5_text",
  hidden_size: 4096,
  intermediate_size: 12288,
  num_key_value_heads: 4,
};

export const QWEN35_35B_A3B = {
  ...QWEN35,
  model_type: "qwen3_5_moe_text",
  hidden_size: 2048,
  num_experts: 256,
  num_experts_per_tok: 8,
  moe_intermediate_size: 512,
  shared_expert_intermediate_size: 512,
  num_key_value_heads: 2,
};

export const GPT_OSS_20B = {
  ...SHORTENED,
  model_type: "gpt_oss",
  hidden_size: 2880,
  intermediate_size: 2880,
  num_local_experts: 32,
  num_experts_per_tok: 4,
  num_attention_heads: 64,
  num_key_value_heads: 8,
  head_dim: 64,
  sliding_window: 128,
  rms_norm_eps: 1e-5,
  rope_theta: 150_000,
  rope_parameters: { rope_type: "yarn", factor: 32, truncate: false, original_max_position_embeddings: 4096 },
};

const BF16_BYTES = 2;
const BF16_ONE = 0x3f80;
/** With the norms at one, this keeps every layer's output of the order of its input. */
const WEIGHT_DEVIATION = 0.02;
const NOISE_VALUES = 2 ** 23;
/** A tensor is never split, so one that is larger has a file to itself. */
const MAX_FILE_BYTES = 5e9;
const CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:";

interface Tensor {
  readonly name: string;
  readonly shape: readonly number[];
  readonly bytes: number;
  /** The bits of every value, in a tensor that is not random. */
  readonly constant?: number;
}

function tensorsOf(spec: ModelSpec): Tensor[] {
  const weights = unitsOf(spec, { start: 0, end: spec.layers }).flatMap((unit) => weightsOf(spec, unit));
  // By name, because a tied head lists the embedding a second time.
  const tensors = new Map<string, Tensor>();
  for (const weight of weights) {
    for (const source of weight.sources) {
      const name = source.tensor.startsWith("lm_head") ? source.tensor : `model.${source.tensor}`;
      const bytes = source.rows * weight.columns * BF16_BYTES;
      const unitGain = weight.offset ? 0 : BF16_ONE;
      const constant = weight.name.endsWith("norm") ? unitGain : undefined;
      tensors.set(name, { name, bytes, shape: storedShape(weight, source), constant });
    }
  }
  return [...tensors.values()];
}

function splitIntoFiles(tensors: readonly Tensor[]): Tensor[][] {
  const files: Tensor[][] = [];
  let room = 0;
  for (const tensor of tensors) {
    if (tensor.bytes > room) {
      files.push([]);
      room = MAX_FILE_BYTES;
    }
    files[files.length - 1].push(tensor);
    room -= tensor.bytes;
  }
  return files;
}

/** Drawing billions of numbers would take minutes, so tensors are cut from one pool at random offsets. */
class Noise {
  private state = 0x9e3779b9;
  private readonly pool: Uint8Array;

  constructor() {
    const floats = new Float32Array(NOISE_VALUES).map(() => (2 * this.next() - 1) * Math.sqrt(3) * WEIGHT_DEVIATION);
    this.pool = new Uint8Array(new Uint16Array(new Uint32Array(floats.buffer).map((bits) => bits >>> 16)).buffer);
  }

  *chunks(bytes: number): Generator<Uint8Array> {
    const half = this.pool.length / 2;
    for (let left = bytes; left > 0; left -= half) {
      const start = BF16_BYTES * Math.floor((this.next() * half) / BF16_BYTES);
      yield this.pool.subarray(start, start + Math.min(left, half));
    }
  }

  /** xorshift32, in [0, 1). */
  private next(): number {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    this.state ^= this.state << 5;
    return (this.state >>> 0) / 2 ** 32;
  }
}

function* safetensors(tensors: readonly Tensor[], noise: Noise): Generator<Uint8Array> {
  yield headerFor(tensors.map(({ name, shape }) => ({ name, shape, dtype: "BF16" })));
  for (const { bytes, constant } of tensors) {
    if (constant !== undefined) yield new Uint8Array(new Uint16Array(bytes / BF16_BYTES).fill(constant).buffer);
    else yield* noise.chunks(bytes);
  }
}

/** Every id has a spelling, so that sampling covers the whole vocabulary, as it does with a real tokenizer. None ends a reply. */
function byteTokenizer(vocabulary: number): object {
  const bytes = Array.from({ length: 256 }, (_, byte) => byteLevelSpelling(Uint8Array.of(byte)));
  const pieces = Array.from({ length: vocabulary }, (_, id) => [bytes[id] ?? `${bytes[0x20]}t${id}`, id]);
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: true, use_regex: true };
  return {
    version: "1.0",
    added_tokens: [],
    pre_tokenizer: byteLevel,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(pieces), merges: [] },
  };
}

/** The same config always gives the same bytes. Returns the size of the weights, in bytes. */
export async function writeSyntheticModel(folder: string, config: Record<string, unknown>): Promise<number> {
  const spec = specOf(config);
  const writeJson = (name: string, value: object): Promise<void> =>
    writeFile(join(folder, name), JSON.stringify(value));
  await mkdir(folder, { recursive: true });
  await writeJson("config.json", config);
  await writeJson("tokenizer.json", byteTokenizer(spec.vocabulary));
  await writeJson("tokenizer_config.json", { chat_template: CHAT_TEMPLATE });

  const tensors = tensorsOf(spec);
  const files = splitIntoFiles(tensors);
  const noise = new Noise();
  const weightMap: Record<string, string> = {};
  const padded = (n: number): string => String(n).padStart(5, "0");
  for (const [index, held] of files.entries()) {
    const part = files.length > 1 ? `-${padded(index + 1)}-of-${padded(files.length)}` : "";
    const file = `model${part}.safetensors`;
    await writeFile(join(folder, file), safetensors(held, noise));
    for (const { name } of held) weightMap[name] = file;
  }
  const bytes = sum(tensors.map((tensor) => tensor.bytes));
  if (files.length > 1)
    await writeJson("model.safetensors.index.json", { metadata: { total_size: bytes }, weight_map: weightMap });
  return bytes;
}
