import { InferenceSession, Tensor } from "onnxruntime-node";
import type { Device, DeviceKind } from "../../shared/devices.js";
import type { Graph } from "../model/graph.js";

/**
 * Where Float16Array exists (Node 24 and later), onnxruntime-common stores float16 tensors in it, and the native
 * binding then reads their length as 0. The library looks for the class once, when its first tensor is made, so the
 * class is hidden for just that moment.
 */
function keepFloat16AsBits(): void {
  const descriptor = Object.getOwnPropertyDescriptor(globalThis, "Float16Array");
  Reflect.deleteProperty(globalThis, "Float16Array");
  new Tensor("float16", new Uint16Array(1)).dispose();
  if (descriptor) Object.defineProperty(globalThis, "Float16Array", descriptor);
}

keepFloat16AsBits();

export interface SessionSettings {
  readonly device: Device;
  readonly threads: number;
  /** The folder that the graph's external tensors are in. */
  readonly folder?: string;
  readonly profilePrefix?: string;
  /** Its scratch goes back to the allocator after each use, for the process's other sessions to take. */
  readonly sharesMemory?: boolean;
}

const WEBGPU: InferenceSession.WebGpuExecutionProviderOption = {
  name: "webgpu",
  // A sum in float16 overflows, or loses its small terms.
  enableMatmulFp32Accumulation: true,
  // Both guard against a caller that cannot be trusted, at a cost in every shader. Here the graph is Ringlet's own,
  // its buffers are within the probed limit, and `checkStep` has bounded every page and position that a shader indexes by.
  validationMode: "disabled",
  enableRobustness: false,
  // Scratch sizes follow the context, so a cache by exact size would grow with every token. Uniforms have few sizes.
  storageBufferCacheMode: "bucket",
  uniformBufferCacheMode: "simple",
};

const PROVIDERS: Record<DeviceKind, (index: number) => InferenceSession.ExecutionProviderConfig> = {
  cpu: () => "cpu",
  webgpu: () => WEBGPU,
  cuda: (deviceId) => ({ name: "cuda", deviceId }),
};

export function createSession(
  graph: Graph,
  { device, threads, folder, profilePrefix, sharesMemory }: SessionSettings,
): Promise<InferenceSession> {
  return InferenceSession.create(graph.encode(), {
    executionProviders: [PROVIDERS[device.kind](device.index)],
    intraOpNumThreads: device.kind === "cpu" ? threads : 1,
    // Errors arrive as exceptions; logging them as well would print each twice.
    logSeverityLevel: 4,
    // Shapes differ from step to step, so a plan for each would only accumulate.
    enableMemPattern: false,
    ...(sharesMemory && { enableCpuMemArena: false }),
    ...(profilePrefix && { enableProfiling: true, profileFilePrefix: profilePrefix }),
    extra: {
      session: {
        // Idle threads must not spin on cores that the next node, on the same machine, needs.
        force_spinning_stop: "1",
        // An operator that the GPU lacks fails the load, instead of quietly copying tensors to and fro.
        disable_cpu_ep_fallback: device.kind === "cpu" ? "0" : "1",
        ...(folder && { model_external_initializers_file_folder_path: folder }),
      },
    },
  });
}
