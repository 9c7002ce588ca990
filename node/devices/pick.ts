import type { Device } from "../../shared/devices.js";
import { type Choice, findDevices } from "./choose.js";
import { fastestDevice, type Workload } from "./fastest.js";
import { type MeasureSettings, measureAlone } from "./measure-alone.js";

export interface Picked {
  readonly device: Device;
  /** What was found of the device, if it has been checked already. */
  readonly choice?: Choice;
}

/** The one device for a model that runs outside a ring. A device that was named is neither checked nor measured. */
export async function pickDevice(
  wanted: Device | "auto",
  workload: Workload,
  settings: MeasureSettings,
): Promise<Picked> {
  if (wanted !== "auto") return { device: wanted };
  const choice = await fastestDevice(await findDevices(wanted), workload, measureAlone(settings));
  settings.signal?.throwIfAborted();
  return { device: choice.device, choice };
}
