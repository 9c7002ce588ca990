// Every way in which devices differ that planning or graph building must know.
import { invalid } from "./errors.js";
import { MIB, quote } from "./format.js";
import type { StepLimits } from "./step-limits.js";

export interface DeviceTraits {
  /** Which cache layout and graph it uses. */
  readonly kernels: "cpu" | "gpu";
  /** The smallest page that it takes. It also takes every larger power of two. */
  readonly pageTokens: number;
  /** The largest single tensor that every device of this kind takes. */
  readonly maxBufferBytes: number;
  readonly stepLimits: StepLimits;
}

/** By kernels, as a model's footprint is: the scratch memory in it follows from these. */
export const STEP_LIMITS: Record<Kernels, StepLimits> = {
  cpu: { stepTokens: 256, logitRows: 64, passRows: 1024 },
  // A chunk of 512 tokens, and a token of each stream.
  gpu: { stepTokens: 576, logitRows: 64, passRows: 4096 },
};

export const DEVICES = {
  cpu: {
    kernels: "cpu",
    pageTokens: 16,
    maxBufferBytes: 2 ** 32,
    stepLimits: STEP_LIMITS.cpu,
  },
  // With pages of under 32 tokens, a chunk's attention would first copy the whole context out of the pool.
  webgpu: {
    kernels: "gpu",
    pageTokens: 32,
    maxBufferBytes: 128 * MIB,
    stepLimits: STEP_LIMITS.gpu,
  },
  // Its flash kernel needs pages of 256 for small heads, and its kernels index a tensor with 32-bit integers.
  cuda: {
    kernels: "gpu",
    pageTokens: 256,
    maxBufferBytes: 2 ** 31,
    stepLimits: STEP_LIMITS.gpu,
  },
} as const satisfies Record<string, DeviceTraits>;

export type DeviceKind = keyof typeof DEVICES;
export type Kernels = DeviceTraits["kernels"];

export interface Device {
  readonly kind: DeviceKind;
  readonly index: number;
  /** Set when the self-test found attention in a sliding window wrong for longer chunks. */
  readonly maxChunkTokens?: number;
  /** Set when the self-test passed only with the residual stream in float32. */
  readonly float32Residual?: boolean;
  /** Set when the self-test passed only without experts, as on CUDA below compute capability 8.0. */
  readonly lacksExperts?: boolean;
  /** The largest single tensor, where that was probed. */
  readonly maxBufferBytes?: number;
}

export function bufferBytesOf({ kind, maxBufferBytes }: Device): number {
  return maxBufferBytes ?? DEVICES[kind].maxBufferBytes;
}

export const CPU: Device = { kind: "cpu", index: 0 };

export function parseDevice(text: string): Device {
  if (text === "cpu" || text === "webgpu") return { kind: text, index: 0 };
  const cuda = /^cuda(?::(\d{1,2}))?$/.exec(text);
  if (cuda) return { kind: "cuda", index: Number(cuda[1] ?? 0) };
  const why = text.startsWith("webgpu:") ? "webgpu takes no index, as onnxruntime-node always picks the adapter; " : "";
  throw invalid(`${quote(text)} is not a device: ${why}use auto, cpu, webgpu, cuda or cuda:N`);
}

export function formatDevice({ kind, index }: Device): "cpu" | "webgpu" | `cuda:${number}` {
  return kind === "cuda" ? `cuda:${index}` : kind;
}

/** What --device says. */
export type WantedDevices = "auto" | readonly Device[];

/** `auto`, or a list such as `cuda:0,cuda:1,cpu`. The CPU is moved to the end. */
export function parseDevices(text: string): WantedDevices {
  if (text === "auto") return text;
  const names = text.split(",").map((name) => name.trim());
  if (names.includes("auto")) throw invalid("auto stands alone; name each device of a list");
  const devices = names.map(parseDevice);
  const twice = devices.map(formatDevice).find((name, index, all) => all.indexOf(name) < index);
  if (twice) throw invalid(`${twice} is named twice`);
  const kinds = new Set(devices.map(({ kind }) => kind));
  if (kinds.has("cuda") && kinds.has("webgpu"))
    throw invalid("cuda and webgpu cannot be lent together, as WebGPU may pick a card that CUDA has");
  return devices.sort((a, b) => Number(a.kind === "cpu") - Number(b.kind === "cpu"));
}

export function traitsOf(device: string): DeviceTraits {
  return DEVICES[parseDevice(device).kind];
}
