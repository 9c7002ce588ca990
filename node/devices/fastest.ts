// The one device on which to run a model, where there is no gateway to share it among several.
import { DEVICES, formatDevice } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { formatBytes } from "../../shared/format.js";
import type { LayerTimes } from "../../shared/generated/ring_service.js";
import { describeTimes, outruns, replyTokenMs } from "../../shared/layer-times.js";
import { deviceObstacle } from "../../shared/model/device-support.js";
import { footprintOf, maxPoolTokens, rangeBytes } from "../../shared/model/footprint.js";
import type { LayerRange } from "../../shared/model/layers.js";
import type { IntroducedModel } from "../../shared/wire/introduced-model.js";
import type { Choice } from "./choose.js";
import { leastBytesOf, memoryPools } from "./resources.js";

export interface Workload extends IntroducedModel {
  /** Absent: memory does not decide, as in a ring, where a node's share is not known beforehand. */
  readonly holding?: { readonly layers: LayerRange; readonly contextTokens: number; readonly kvTokens: number };
  /** The user's limit. */
  readonly memoryBytes?: number;
}

export type Measure = (choice: Choice, served: IntroducedModel, spareBytes: number) => Promise<LayerTimes>;

function bytesOn(choice: Choice, { memoryBytes }: Workload): number {
  return leastBytesOf(memoryPools({ instance: "" }, choice, memoryBytes, () => {}));
}

function missingBytesOn(choice: Choice, workload: Workload): number {
  const { model, holding } = workload;
  if (!holding) return 0;
  const footprint = footprintOf(model, { ...workload, ...DEVICES[choice.device.kind] }, holding.contextTokens);
  return rangeBytes(footprint, holding.layers, holding.kvTokens) - bytesOn(choice, workload);
}

/** Why the GPU cannot run the model, however much memory it has. */
function obstacleOn({ device }: Choice, workload: Workload): string | undefined {
  const { model, quant, holding } = workload;
  const obstacle = deviceObstacle(model, device);
  if (obstacle || !holding) return obstacle;
  const mostTokens = maxPoolTokens(footprintOf(model, { quant, kernels: "gpu" }, holding.contextTokens), device);
  return mostTokens < holding.kvTokens ? `its buffers hold ${mostTokens} tokens of KV at most` : undefined;
}

/**
 * Of a machine's GPU with most free memory and its CPU, the faster that can hold the model. `found` is as `findDevices`
 * gives it for `auto`. The answer's `passedOver` says why not the other.
 */
export async function fastestDevice(found: readonly Choice[], workload: Workload, measure: Measure): Promise<Choice> {
  const cpu = found[found.length - 1];
  const [gpu] = found.slice(0, -1).sort((a, b) => bytesOn(b, workload) - bytesOn(a, workload));
  if (!gpu) return cpu;
  function prefer(choice: Choice, why: string): Choice {
    const other = formatDevice((choice === cpu ? gpu : cpu).device);
    return { ...choice, passedOver: [...found[0].passedOver, `${other}: ${why}`] };
  }

  const obstacle = obstacleOn(gpu, workload);
  if (obstacle) return prefer(cpu, obstacle);
  const [gpuLacks, cpuLacks] = [gpu, cpu].map((choice) => missingBytesOn(choice, workload));
  if (cpuLacks > 0) return prefer(gpu, `it lacks ${formatBytes(cpuLacks)} of memory`);
  if (gpuLacks > 0) return prefer(cpu, `it lacks ${formatBytes(gpuLacks)} of memory`);

  const timesOn = (choice: Choice): Promise<LayerTimes | string> =>
    measure(choice, workload, bytesOn(choice, workload)).catch((error) => `it failed to measure: ${messageOf(error)}`);
  const onGpu = await timesOn(gpu);
  if (typeof onGpu === "string") return prefer(cpu, onGpu);
  const onCpu = await timesOn(cpu);
  if (typeof onCpu === "string") return prefer(gpu, onCpu);
  const against = (slower: LayerTimes, faster: LayerTimes, choice: Choice): Choice =>
    prefer(choice, `${describeTimes(slower)}, and on ${formatDevice(choice.device)} ${describeTimes(faster)}`);
  return outruns(1 / replyTokenMs(onCpu), 1 / replyTokenMs(onGpu))
    ? against(onGpu, onCpu, cpu)
    : against(onCpu, onGpu, gpu);
}
