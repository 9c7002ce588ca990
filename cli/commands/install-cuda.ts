import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { runtimeFolder } from "../../node/devices/gpus.js";
import { RingletError } from "../../shared/errors.js";
import { missingBackend } from "../../shared/platform.js";
import { Terminal } from "../terminal.js";

export function installCudaCommand(): Command {
  return new Command("install-cuda")
    .description("download ONNX Runtime's CUDA libraries (Linux x64; experimental)")
    .action(() => {
      const missing = missingBackend("cuda");
      if (missing) throw new RingletError("unsupported", missing);
      const terminal = new Terminal();
      terminal.say("Downloading ONNX Runtime's CUDA libraries, a few hundred MB");
      const env = { ...process.env, ONNXRUNTIME_NODE_INSTALL: "cuda12" };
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
      terminal.say("Installed. NVIDIA's own libraries are needed too; docs/gpu.md lists them. Then use --device cuda.");
    });
}
