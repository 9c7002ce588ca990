// Which device a node runs on, and why not the others.
import { cpus } from "node:os";
import { CPU, type Device, formatDevice } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { missingBackend } from "../../shared/platform.js";
import type { Gpu, Hardware } from "./gpus.js";
import type { ProbeResult } from "./probe.js";

/** The oldest GPU that the CUDA provider is compiled for. */
const MIN_CUDA_CAPABILITY = 7.5;
const VULKAN_DRIVER = /libvulkan_\w+|swiftshader|libGLX_nvidia|amdvlk/;
const SOFTWARE_DRIVER = /libvulkan_lvp|swiftshader/;
const WEBGPU_CURE =
  "it needs a GPU driver with 16-bit shader support (on Linux, Vulkan: libvulkan1 and a current Mesa or NVIDIA driver)";

export interface Choice {
  readonly device: Device;
  readonly chip: string;
  readonly flops: number;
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
  readonly cpuFlops: number;
  /** Default: this machine's. */
  readonly platform?: Pick<NodeJS.Process, "platform" | "arch">;
  readonly probe: (device: Device) => Promise<ProbeResult>;
}

type Verdict = (Omit<Choice, "passedOver"> & { readonly software?: boolean }) | string;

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
  return { device, gpu, chip: gpu.name, flops: result.flops };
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
  const chip = result.device.maxChunkTokens ? `${name}, avoiding a prefill shader that failed the self-test` : name;
  return { device: result.device, gpu, software, chip, flops: result.flops };
}

/** A device asked for by name is used or is an error. `auto` takes the first GPU that works and beats the CPU. */
export async function chooseDevice(wanted: Device | "auto", evidence: Evidence): Promise<Choice> {
  const { hardware, cpuFlops, platform } = evidence;
  const cpu = { device: CPU, chip: cpus()[0]?.model.trim() ?? "unknown", flops: cpuFlops };
  const verdictOn = async (device: Device): Promise<Verdict> =>
    device.kind === "cuda"
      ? (missingBackend("cuda", platform) ?? tryCuda(device, evidence))
      : (missingBackend("webgpu", platform) ?? tryWebGpu(device, evidence));
  const passedOver: string[] = [];
  const chosen = (choice: Omit<Choice, "passedOver">): Choice => ({ ...choice, passedOver });

  if (wanted !== "auto") {
    const verdict = wanted.kind === "cpu" ? cpu : await verdictOn(wanted);
    if (typeof verdict !== "string") return chosen(verdict);
    throw new RingletError("failed", `cannot use ${formatDevice(wanted)}: ${verdict}`);
  }
  if (!hardware.mayHaveGpu) {
    passedOver.push("cuda and webgpu: this machine has no GPU, and a software rasteriser is slower than the CPU");
    return chosen(cpu);
  }
  const roomiest = hardware.nvidia.reduce(
    (best, gpu, index) => (gpu.freeBytes > hardware.nvidia[best].freeBytes ? index : best),
    0,
  );
  for (const device of [
    { kind: "cuda", index: roomiest },
    { kind: "webgpu", index: 0 },
  ] as const) {
    const verdict = await verdictOn(device);
    if (typeof verdict !== "string" && !verdict.software && verdict.flops > cpuFlops) return chosen(verdict);
    const why =
      typeof verdict === "string"
        ? verdict
        : verdict.software
          ? "it is a software rasteriser"
          : "it is slower than the CPU";
    passedOver.push(`${device.kind}: ${why}`);
  }
  return chosen(cpu);
}
