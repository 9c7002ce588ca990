// Which of a machine's devices work, and why not the others.
import { cpus } from "node:os";
import { CPU, type Device, formatDevice, type WantedDevices } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { missingBackend } from "../../shared/platform.js";
import { type Gpu, type Hardware, inspectHardware } from "./gpus.js";
import { type ProbeResult, probe } from "./probe.js";

/** The oldest GPU that the CUDA provider is compiled for. */
const MIN_CUDA_CAPABILITY = 7.5;
const VULKAN_DRIVER = /libvulkan_\w+|swiftshader|libGLX_nvidia|amdvlk/;
const SOFTWARE_DRIVER = /libvulkan_lvp|swiftshader/;
const WEBGPU_CURE =
  "it needs a GPU driver with 16-bit shader support (on Linux, Vulkan: libvulkan1 and a current Mesa or NVIDIA driver)";

export interface Choice {
  readonly device: Device;
  readonly chip: string;
  /** Measured on small matrices. Absent for the CPU, whose speed depends on the threads that a node has. */
  readonly flops?: number;
  /** The GPU whose memory it uses, where that is known. */
  readonly gpu?: Gpu;
  /** Each device that `auto` did not take, and why. */
  readonly passedOver: readonly string[];
}

/** One line for the user. */
export function explainChoice({ device, chip, passedOver }: Choice): string {
  return [`using ${formatDevice(device)} (${chip})`, ...passedOver.map((why) => `passed over ${why}`)].join("; ");
}

export interface Evidence {
  readonly hardware: Hardware;
  /** Default: this machine's. */
  readonly platform?: Pick<NodeJS.Process, "platform" | "arch">;
  readonly probe: (device: Device) => Promise<ProbeResult>;
}

type Verdict = (Omit<Choice, "passedOver"> & { readonly software?: boolean }) | string;

/** A chip's name, and what its self-test made it avoid. */
function withRemedies(name: string, { maxChunkTokens, float32Residual, lacksExperts }: Device): string {
  const avoided = [
    ...(maxChunkTokens ? ["a shader for sliding windows"] : []),
    ...(float32Residual ? ["the float16 residual"] : []),
    ...(lacksExperts ? ["experts"] : []),
  ];
  return avoided.length > 0 ? `${name}, avoiding ${avoided.join(" and ")}, which failed the self-test` : name;
}

async function tryCuda(device: Device, { hardware, probe }: Evidence): Promise<Verdict> {
  const gpu: Gpu | undefined = hardware.nvidia[device.index];
  const lacks = [
    !gpu &&
      `nvidia-smi lists ${hardware.nvidia.length === 0 ? "no NVIDIA GPU (is its driver installed?)" : `only ${hardware.nvidia.length}`}`,
    !hardware.hasCudaProvider && 'the CUDA libraries are not installed (on Linux x64, run "ringlet install-cuda")',
  ].filter(Boolean);
  if (!gpu || lacks.length > 0) return lacks.join(", and ");
  if (gpu.capability && gpu.capability < MIN_CUDA_CAPABILITY) {
    return `${gpu.name} has compute capability ${gpu.capability}, below ${MIN_CUDA_CAPABILITY}; use --device webgpu`;
  }
  const result = await probe(device);
  if ("failure" in result) return `${result.failure}; docs/gpu.md lists the NVIDIA libraries that it needs`;
  return { device: result.device, gpu, chip: withRemedies(gpu.name, result.device), flops: result.flops };
}

async function tryWebGpu(device: Device, { hardware, probe }: Evidence): Promise<Verdict> {
  const result = await probe(device);
  if ("failure" in result) {
    return `${result.failure.includes("Failed to get a WebGPU adapter") ? "there is no usable adapter" : result.failure}; ${WEBGPU_CURE}`;
  }
  const drivers = result.libraries.filter((library) => VULKAN_DRIVER.test(library));
  const software =
    !hardware.mayHaveGpu || (drivers.length > 0 && drivers.every((driver) => SOFTWARE_DRIVER.test(driver)));
  // WebGPU takes the most capable adapter without saying which, so with several the smallest is assumed.
  const [gpu] = software ? [] : [...hardware.nvidia, ...hardware.amd].sort((a, b) => a.freeBytes - b.freeBytes);
  const name = software ? "software rasteriser" : (gpu?.name ?? "GPU");
  return { device: result.device, gpu, software, chip: withRemedies(name, result.device), flops: result.flops };
}

async function verdictOn(device: Device, evidence: Evidence): Promise<Verdict> {
  if (device.kind === "cpu") return { device: CPU, chip: cpus()[0]?.model.trim() ?? "unknown" };
  const attempt = device.kind === "cuda" ? tryCuda : tryWebGpu;
  return missingBackend(device.kind, evidence.platform) ?? attempt(device, evidence);
}

async function requireDevice(device: Device, evidence: Evidence): Promise<Choice> {
  const verdict = await verdictOn(device, evidence);
  if (typeof verdict !== "string") return { ...verdict, passedOver: [] };
  throw new RingletError("failed", `cannot use ${formatDevice(device)}: ${verdict}`);
}

/** Every NVIDIA card that works with CUDA or, if none does, WebGPU's adapter, which might be one of those cards. */
async function findGpus(evidence: Evidence): Promise<{ gpus: Omit<Choice, "passedOver">[]; passedOver: string[] }> {
  const { mayHaveGpu, nvidia } = evidence.hardware;
  if (!mayHaveGpu) {
    const why = "cuda and webgpu: this machine has no GPU, and a software rasteriser is slower than the CPU";
    return { gpus: [], passedOver: [why] };
  }
  // With no card listed, trying the first gives the reason.
  const cards = Array.from({ length: Math.max(1, nvidia.length) }, (_, index): Device => ({ kind: "cuda", index }));
  const verdicts = await Promise.all(cards.map((card) => verdictOn(card, evidence)));
  const gpus = verdicts.filter((verdict) => typeof verdict !== "string");
  const failures = verdicts.flatMap((why, index) => (typeof why === "string" ? `cuda:${index}: ${why}` : []));
  if (gpus.length > 0) return { gpus, passedOver: failures };

  const passedOver = new Set(verdicts).size === 1 ? [`cuda: ${verdicts[0]}`] : failures;
  const adapter = await verdictOn({ kind: "webgpu", index: 0 }, evidence);
  if (typeof adapter !== "string" && !adapter.software) return { gpus: [adapter], passedOver };
  const why = typeof adapter === "string" ? adapter : "it is a software rasteriser";
  return { gpus, passedOver: [...passedOver, `webgpu: ${why}`] };
}

/**
 * A device asked for by name is used or is an error. `auto` gives the GPUs that work and then the CPU; which is faster
 * depends on the model. The first device says what was passed over.
 */
export async function findDevices(wanted: WantedDevices, given?: Evidence): Promise<Choice[]> {
  const evidence = given ?? { hardware: await inspectHardware(), probe };
  if (wanted !== "auto") return Promise.all(wanted.map((device) => requireDevice(device, evidence)));
  const { gpus, passedOver } = await findGpus(evidence);
  const found = [...gpus, await requireDevice(CPU, evidence)];
  return found.map((each, index) => ({ ...each, passedOver: index === 0 ? passedOver : [] }));
}
