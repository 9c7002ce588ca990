import { DEFAULTS } from "../local/defaults.js";
import type { Choice } from "../node/devices/choose.js";
import { usableCores } from "../node/devices/resources.js";
import type { Device } from "../shared/devices.js";

/** What a node started here with this --device would run on, found in the way that the node finds it. */
export async function pickDevice(device: Device | "auto"): Promise<Choice> {
  const { Executor } = await import("../node/stage/executor.js");
  const { hangTimeoutMs } = DEFAULTS;
  const executor = await Executor.start({ device, hangTimeoutMs, threads: usableCores(), onDead: () => {} });
  await executor.close();
  return executor.choice;
}
