import { CPU, type Device } from "../../shared/devices.js";
import { invalid } from "../../shared/errors.js";
import { type Choice, chooseDevice, explainChoice } from "./choose.js";
import { inspectHardware } from "./gpus.js";
import { probe } from "./probe.js";

/** The device that a node runs on, and the one for models that cannot run there. */
export class NodeDevices {
  /** The messages that the user has had, since a model is assigned again after every recovery. */
  private readonly told = new Set<string>();

  static async find(
    wanted: Device | "auto",
    measuredCpuFlops: Promise<number>,
    tell: (message: string) => void,
  ): Promise<NodeDevices> {
    const [cpuFlops, hardware] = await Promise.all([measuredCpuFlops, inspectHardware()]);
    const evidence = { cpuFlops, hardware, probe };
    const chosen = await chooseDevice(wanted, evidence);
    const onGpu = chosen.device.kind !== "cpu";
    if (wanted === "auto" || onGpu) tell(explainChoice(chosen));
    return new NodeDevices(chosen, wanted === "auto" && onGpu ? await chooseDevice(CPU, evidence) : undefined, tell);
  }

  /** `fallback` is absent when the user named the device, or it is the CPU. */
  constructor(
    readonly chosen: Choice,
    readonly fallback: Choice | undefined,
    private readonly tell: (message: string) => void,
  ) {}

  pick(onFallback: boolean): Choice {
    if (!onFallback) return this.chosen;
    if (!this.fallback) throw invalid("this node has offered no device to fall back to");
    return this.fallback;
  }

  /** The device for a model, given why the chosen one cannot run it, if it cannot. Tells the user of that once. */
  pickFor(modelName: string, obstacle: string | undefined): Choice {
    const choice = this.pick(obstacle !== undefined);
    if (obstacle === undefined) return choice;
    const message = `${explainChoice(choice)} for ${modelName} instead: ${obstacle}`;
    if (!this.told.has(message)) this.tell(message);
    this.told.add(message);
    return choice;
  }
}
