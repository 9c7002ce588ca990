// What ONNX Runtime's CUDA provider links against, and how much of that this machine has.
import { outputOf } from "./output-of.js";

/**
 * The CUDA version of the provider that `ringlet install-cuda` downloads. ONNX Runtime's GPU packages are built with
 * it from release 1.27 on. The Dockerfile and the docs are tested against this number.
 */
export const CUDA_VERSION = 13;

/** The oldest NVIDIA driver that runs each major version of CUDA on Linux. */
export const OLDEST_DRIVER: Readonly<Partial<Record<number, number>>> = { 12: 525, 13: 580 };

/** It comes with NVIDIA's driver, and not with CUDA. */
const DRIVER_LIBRARY = "libcuda.so.1";

export interface CudaLibraries {
  /** The major version of the CUDA runtime that the provider links. */
  readonly version: number;
  /** The libraries that the loader does not find, apart from the driver's. */
  readonly missing: readonly string[];
  readonly lacksDriverLibrary: boolean;
}

/** Undefined when `ldd` is absent, cannot read the file, or finds no CUDA runtime among its libraries. */
export async function cudaLibrariesOf(providerFile: string): Promise<CudaLibraries | undefined> {
  const listing = await outputOf("ldd", [providerFile]);
  const runtime = /^\s*libcudart\.so\.(\d+)/m.exec(listing);
  if (!runtime) return undefined;
  // A library is listed once for each of the others that needs it.
  const notFound = new Set([...listing.matchAll(/^\s*(\S+) => not found/gm)].map(([, name]) => name));
  return {
    version: Number(runtime[1]),
    missing: [...notFound].filter((name) => name !== DRIVER_LIBRARY),
    lacksDriverLibrary: notFound.has(DRIVER_LIBRARY),
  };
}

/** Such as "580.65.06". Undefined when no driver answers. */
export async function nvidiaDriverVersion(): Promise<string | undefined> {
  const versions = await outputOf("nvidia-smi", ["--query-gpu=driver_version", "--format=csv,noheader"]);
  return /^\d+(\.\d+)+/.exec(versions)?.[0];
}
