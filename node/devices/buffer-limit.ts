// onnxruntime-node does not say how large a buffer the WebGPU adapter binds, except in one operator's error. So that
// operator is asked to copy out a context of 64 GiB, which it refuses before it allocates anything.
import { Tensor } from "onnxruntime-node";
import { DEVICES, type Device } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { createSession } from "../backends/session.js";
import { ABSENT, Graph, type Value } from "../model/graph.js";

const HEADS = 8;
const HEAD_SIZE = 256;
const PAGE_TOKENS = 256;
const CONTEXT_TOKENS = 2 ** 24;
const WIDTH = 3 * HEADS * HEAD_SIZE;

function oversizedAttention(): Graph {
  const g = new Graph();
  const ints = (name: string, dims: number[], values: Int32Array): Value => g.constant(name, "int32", dims, values);
  // Equal constants would be merged.
  const pool = (name: string, bits: number): Value =>
    g.constant(
      name,
      "float16",
      [1, PAGE_TOKENS, HEADS, HEAD_SIZE],
      new Uint16Array(PAGE_TOKENS * HEADS * HEAD_SIZE).fill(bits),
    );
  const pages = CONTEXT_TOKENS / PAGE_TOKENS;
  const inputs = [
    g.input("qkv", "float16", [1, WIDTH]),
    ABSENT,
    ABSENT,
    pool("keys", 0),
    pool("values", 1),
    ints("token_starts", [2], Int32Array.of(0, 1)),
    ints("past_tokens", [1], Int32Array.of(0)),
    ints("page_table", [1, pages], new Int32Array(pages)),
    ...Array.from({ length: 8 }, () => ABSENT),
    ints("length_bounds", [2], Int32Array.of(1, CONTEXT_TOKENS)),
  ];
  // Only attention in a window makes the copy.
  const attributes = { num_heads: HEADS, kv_num_heads: HEADS, local_window_size: 1 };
  g.output("output", "float16", g.op("ms.PagedAttention", inputs, attributes));
  return g;
}

/** The device, with the largest tensor that it takes. CUDA's is the same on every card. */
export async function withBufferLimit(device: Device): Promise<Device> {
  if (device.kind !== "webgpu") return device;
  const session = await createSession(oversizedAttention(), { device, threads: 1 });
  const qkv = new Tensor("float16", new Uint16Array(WIDTH), [1, WIDTH]);
  const refusal = await session.run({ qkv }).then(() => "", messageOf);
  await session.release();
  const bytes = /maxStorageBufferBindingSize of (\d+)/.exec(refusal)?.[1];
  if (!bytes) throw new Error(`it did not tell its buffer limit (${refusal})`);
  // Beyond CUDA's limit, shaders too could overflow their 32-bit indices.
  return { ...device, maxBufferBytes: Math.min(Number(bytes), DEVICES.cuda.maxBufferBytes) };
}
