import { fork } from "node:child_process";
import { once } from "node:events";
import { type Device, formatDevice } from "../../shared/devices.js";

const PROBE_TIMEOUT_MS = 300_000;

export type ProbeResult =
  | { readonly failure: string }
  | {
      readonly flops: number;
      readonly device: Device;
      /** The shared libraries that were loaded, which tell which driver answered. */
      readonly libraries: readonly string[];
    };

export async function probe(device: Device): Promise<ProbeResult> {
  const child = fork(new URL("./probe-process.js", import.meta.url), [formatDevice(device)], {
    execArgv: [],
    env: { ...process.env, ORT_DISABLE_TELEMETRY: "1" },
    stdio: ["ignore", "ignore", "pipe", "ipc"],
    timeout: PROBE_TIMEOUT_MS,
    killSignal: "SIGKILL",
  });
  let result: ProbeResult | undefined;
  let stderr = "";
  child.stderr?.on("data", (data) => (stderr = (stderr + data).slice(-4000)));
  child.on("message", (message: ProbeResult) => {
    result = message;
    child.kill("SIGKILL");
  });
  const [code, signal] = await once(child, "close");
  // Which library CUDA could not load is only logged, not thrown.
  const missing = /([\w.-]+): cannot open shared object file/.exec(stderr)?.[1]?.split("/").at(-1);
  if (result && "failure" in result && missing) return { failure: `${missing} is missing` };
  return result ?? { failure: `its driver crashed or hung (${signal ?? `exit code ${code}`})` };
}
