import { DEFAULTS } from "../local/defaults.js";
import type { Choice } from "../node/devices/choose.js";
import { NodeDevices } from "../node/devices/node-devices.js";
import { usableCores } from "../node/devices/resources.js";
import { Watchdog } from "../node/stage/watchdog.js";
import { StageWorker } from "../node/stage/worker.js";
import type { Device } from "../shared/devices.js";

/** What a node started here with this --device would run on, found in the way that the node finds it. */
export async function pickDevice(device: Device | "auto"): Promise<Choice> {
  const worker = new StageWorker(new Watchdog(DEFAULTS.hangTimeoutMs, () => void worker.end()));
  try {
    return (await NodeDevices.find(device, worker.measureCpuFlops(usableCores()), () => {})).chosen;
  } finally {
    await worker.end();
  }
}
