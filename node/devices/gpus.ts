// What the operating system says about this machine's GPUs.
import { existsSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { MIB } from "../../shared/format.js";
import { outputOf } from "./output-of.js";
import { readOr } from "./read-or.js";

/** Less than this is the slice of main memory that an integrated GPU reserves, not memory of its own. */
const MIN_DEDICATED_BYTES = 2048 * MIB;

export interface Gpu {
  readonly id: string;
  readonly name: string;
  readonly freeBytes: number;
  /** NVIDIA's compute capability. */
  readonly capability?: number;
}

export interface Hardware {
  /** In CUDA's order. */
  readonly nvidia: readonly Gpu[];
  readonly amd: readonly Gpu[];
  /** False only where it is certain that there is none. */
  readonly mayHaveGpu: boolean;
  readonly hasCudaProvider: boolean;
}

export function runtimeFolder(): string {
  return dirname(createRequire(import.meta.url).resolve("onnxruntime-node/package.json"));
}

export function cudaProviderFile(): string {
  return join(runtimeFolder(), "bin/napi-v6", process.platform, process.arch, "libonnxruntime_providers_cuda.so");
}

async function nvidiaGpus(): Promise<Gpu[]> {
  const query = ["--query-gpu=uuid,memory.free,compute_cap,name", "--format=csv,noheader,nounits"];
  const gpus = (await outputOf("nvidia-smi", query))
    .split(/\r?\n/)
    .map((line) => line.split(", "))
    .filter((fields) => fields.length >= 4)
    .map(([id, free, capability, name]) => ({
      id,
      name,
      freeBytes: Number(free) * MIB,
      capability: Number(capability),
    }));
  // CUDA numbers the fastest first unless it is told to use nvidia-smi's order.
  process.env.CUDA_DEVICE_ORDER ??= "PCI_BUS_ID";
  const visible = process.env.CUDA_VISIBLE_DEVICES?.split(",").filter(Boolean);
  return (
    visible?.flatMap((name) => gpus.filter(({ id }, index) => name === String(index) || id.startsWith(name))) ?? gpus
  );
}

function entriesOf(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder) : [];
}

function amdGpus(): Gpu[] {
  return entriesOf("/sys/class/drm")
    .filter((card) => /^card\d+$/.test(card))
    .flatMap((card) => {
      const bytes = (file: string): number =>
        Number(readOr(`/sys/class/drm/${card}/device/mem_info_vram_${file}`, "0"));
      return bytes("total") > MIN_DEDICATED_BYTES
        ? { id: card, name: `AMD GPU (${card})`, freeBytes: bytes("total") - bytes("used") }
        : [];
    });
}

export async function inspectHardware(): Promise<Hardware> {
  const deviceFiles = [...entriesOf("/dev/dri"), ...entriesOf("/dev")];
  return {
    nvidia: await nvidiaGpus(),
    amd: amdGpus(),
    mayHaveGpu: process.platform !== "linux" || deviceFiles.some((file) => /^(renderD\d+|nvidia\d+|dxg)$/.test(file)),
    hasCudaProvider: existsSync(cudaProviderFile()),
  };
}
