import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { CUDA_VERSION } from "../../node/devices/cuda-libraries.js";
import { cudaProviderFile, runtimeFolder } from "../../node/devices/gpus.js";
import { RingletError } from "../../shared/errors.js";
import { missingBackend } from "../../shared/platform.js";
import { checkCudaProvider } from "../doctor/cuda.js";
import { Terminal } from "../terminal.js";

/** The only name that onnxruntime-node's install script has for the download, whichever CUDA version that links. */
const DOWNLOAD_NAME = "cuda12";

export function installCudaCommand(): Command {
  return new Command("install-cuda")
    .description(`download ONNX Runtime's provider for CUDA ${CUDA_VERSION} (Linux x64; experimental)`)
    .action(async () => {
      const missing = missingBackend("cuda");
      if (missing) throw new RingletError("unsupported", missing);
      const terminal = new Terminal();
      terminal.say("Downloading ONNX Runtime's CUDA libraries, a few hundred MB");
      const env = { ...process.env, ONNXRUNTIME_NODE_INSTALL: DOWNLOAD_NAME };
      const { status, stderr } = spawnSync(process.execPath, [join(runtimeFolder(), "script/install.js")], {
        env,
        encoding: "utf8",
      });
      if (status !== 0) {
        const cause = /^\w*Error.*/m.exec(stderr)?.[0] ?? `exit code ${status}`;
        throw new RingletError(
          "failed",
          `could not install the CUDA libraries (${cause}); check the network, and that ${runtimeFolder()} is writable`,
        );
      }
      terminal.say("Installed:");
      const findings = await checkCudaProvider(cudaProviderFile());
      for (const { text, cure } of findings) {
        terminal.say(`  ${text}`);
        if (cure) terminal.say(`    Cure: ${cure}`);
      }
      const ready = findings.every(({ verdict }) => verdict === "ok");
      terminal.say(ready ? "Use it with --device cuda." : 'Afterwards, check with "ringlet doctor".');
    });
}
