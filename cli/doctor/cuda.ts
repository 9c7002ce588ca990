// Whether this machine has the NVIDIA libraries and the driver that the installed CUDA provider needs.
import { existsSync } from "node:fs";
import {
  CUDA_VERSION,
  type CudaLibraries,
  cudaLibrariesOf,
  nvidiaDriverVersion,
  OLDEST_DRIVER,
} from "../../node/devices/cuda-libraries.js";
import { cudaProviderFile } from "../../node/devices/gpus.js";
import type { WantedDevices } from "../../shared/devices.js";
import type { Finding } from "./finding.js";

const topic = "cuda";

function checkLibraries({ version, missing }: CudaLibraries): Finding {
  const expected = version === CUDA_VERSION;
  const links = `the provider links CUDA ${version}${expected ? "" : ` (Ringlet's image and docs assume ${CUDA_VERSION})`}`;
  if (missing.length === 0) return { verdict: "ok", topic, text: `${links}, and its libraries are found` };
  const cure = `install CUDA ${version}'s runtime, cuBLAS and cuRAND, or add their folder to LD_LIBRARY_PATH`;
  return { verdict: "note", topic, text: `${links}, and cannot find ${missing.join(", ")}`, cure };
}

function checkDriver({ version, lacksDriverLibrary }: CudaLibraries, driver: string | undefined): Finding {
  const oldest = OLDEST_DRIVER[version];
  const install = oldest
    ? `install NVIDIA's driver ${oldest} or later`
    : `install an NVIDIA driver for CUDA ${version}`;
  const note = (text: string, cure?: string): Finding => ({ verdict: "note", topic, text, cure });
  if (!driver) return note("nvidia-smi reports no driver", `${install}; give a container the GPU with --gpus all`);
  if (oldest && Number.parseInt(driver, 10) < oldest) {
    return note(`driver ${driver} is too old for CUDA ${version}`, `${install}, or use --device webgpu`);
  }
  if (lacksDriverLibrary) {
    const cure = "install the driver's CUDA library; in a container, add compute to NVIDIA_DRIVER_CAPABILITIES";
    return note(`driver ${driver} is loaded, but its libcuda.so.1 is not found`, cure);
  }
  if (!oldest) return note(`driver ${driver}; Ringlet does not know which drivers run CUDA ${version}`);
  return { verdict: "ok", topic, text: `driver ${driver} runs CUDA ${version}` };
}

/** Nothing here is a failure: only the self-test can tell, as NVIDIA's compatibility package makes an old driver work. */
export async function checkCudaProvider(providerFile: string): Promise<Finding[]> {
  const [libraries, driver] = await Promise.all([cudaLibrariesOf(providerFile), nvidiaDriverVersion()]);
  if (libraries) return [checkLibraries(libraries), checkDriver(libraries, driver)];
  const text = `ldd does not tell which CUDA version ${providerFile} links; it should be CUDA ${CUDA_VERSION}`;
  return [
    { verdict: "note", topic, text, cure: 'if ldd is installed, the file is damaged: run "ringlet install-cuda"' },
  ];
}

/** Silent where CUDA would not be tried, since npm installs the provider on machines with no NVIDIA GPU too. */
export async function checkCuda(wanted: WantedDevices, providerFile = cudaProviderFile()): Promise<Finding[]> {
  if (!existsSync(providerFile)) return [];
  const wouldTry =
    wanted === "auto" ? (await nvidiaDriverVersion()) !== undefined : wanted.some(({ kind }) => kind === "cuda");
  return wouldTry ? checkCudaProvider(providerFile) : [];
}
