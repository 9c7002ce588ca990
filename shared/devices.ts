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
  /** The most new tokens × context that one sequence may bring to one run of its graph. */
  readonly maxRunCells: number;
  /** Whether its operator for experts is right with 8-bit weights. */
  readonly int8Experts: boolean;
  readonly stepLimits: StepLimits;
}

/** By kernels, as a model's footprint is: the scratch memory in it follows from these. */
export const STEP_LIMITS: Record<Kernels, StepLimits> = {
  cpu: { stepTokens: 256, logitRows: 64 },
  gpu: { stepTokens: 256, logitRows: 64 },
};

export const DEVICES = {
  cpu: {
    kernels: "cpu",
    pageTokens: 16,
    maxBufferBytes: 2 ** 32,
    maxRunCells: Infinity,
    int8Experts: true,
    stepLimits: STEP_LIMITS.cpu,
  },
  // The binding size that every adapter must offer; onnxruntime-node does not say what this one offers.
  // One of the shaders that it may pick for 8-bit experts is wrong for every expert but the first.
  webgpu: {
    kernels: "gpu",
    pageTokens: 16,
    maxBufferBytes: 128 * MIB,
    // Its kernel for short chunks holds partial results for the whole context.
    maxRunCells: 2 ** 19,
    int8Experts: false,
    stepLimits: STEP_LIMITS.gpu,
  },
  // Its flash kernel needs pages of 256 for small heads, and its kernels index a tensor with 32-bit integers.
  cuda: {
    kernels: "gpu",
    pageTokens: 256,
    maxBufferBytes: 2 ** 31,
    maxRunCells: Infinity,
    int8Experts: true,
    stepLimits: STEP_LIMITS.gpu,
  },
} as const satisfies Record<string, DeviceTraits>;

export type DeviceKind = keyof typeof DEVICES;
export type Kernels = DeviceTraits["kernels"];

export interface Device {
  readonly kind: DeviceKind;
  readonly index: number;
  /** Set when the self-test found attention wrong for longer chunks. */
  readonly maxChunkTokens?: number;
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

export function traitsOf(device: string): DeviceTraits {
  return DEVICES[parseDevice(device).kind];
}
