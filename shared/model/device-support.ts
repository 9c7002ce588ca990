// Which models a device's kernels can run. The CPU's run all of them.

import { DEVICES, type DeviceKind } from "../devices.js";
import { formatBytes } from "../format.js";
import { layoutOf, type Quant } from "./layout.js";
import type { Model } from "./manifest.js";
import type { Attention } from "./parts/attention.js";
import type { Experts } from "./parts/experts.js";

/** The tile of CUDA's kernel for quantised experts. */
const EXPERT_TILE = 64;

function attentionObstacle({ headDim, rope }: Attention): string | undefined {
  if (headDim % 8 !== 0 || headDim < 16 || headDim > 256) return `the GPU kernels cannot run heads of size ${headDim}`;
  const rotated = 2 * (rope?.frequencies.length ?? 0);
  return rotated % 16 === 0 ? undefined : `the GPU kernels cannot rotate ${rotated} of a head's dimensions`;
}

/** Why the device cannot run the model; undefined when it can. `quantLabel` is what the user calls that setting. */
export function deviceObstacle(
  model: Model,
  quant: Quant,
  device: DeviceKind,
  quantLabel = "quant",
): string | undefined {
  const { kernels, maxBufferBytes, int8Experts } = DEVICES[device];
  if (kernels === "cpu") return undefined;
  const { blocks, hidden } = model.spec;

  function expertsObstacle({ intermediate }: Experts, layer: number): string | undefined {
    if (hidden % EXPERT_TILE !== 0 || intermediate % EXPERT_TILE !== 0) {
      return `the GPU kernels cannot run experts of ${hidden} × ${intermediate}, which are not multiples of ${EXPERT_TILE}`;
    }
    // Other weights are cut into slabs, but the operator takes all of a layer's experts as one tensor.
    const { slabs } = layoutOf(model, layer, { quant, kernels });
    const bytes = Math.max(...slabs.map(({ parts }) => parts[0].bytes));
    if (bytes > maxBufferBytes) {
      return `a layer's experts need a buffer of ${formatBytes(bytes)} with ${quantLabel} ${quant}, and ${device} allows ${formatBytes(maxBufferBytes)}`;
    }
    return quant === "int8" && !int8Experts ? `${device} runs experts only with ${quantLabel} int4 or none` : undefined;
  }

  // Laying out hundreds of experts takes time, so one layer stands for all that have the same ones.
  const layerWith = new Map(blocks.map(({ feedForward }, layer) => [feedForward, layer]));
  const obstacles = [
    ...blocks.map(({ mixer }) => attentionObstacle(mixer)),
    ...Array.from(layerWith, ([each, layer]) => (each.kind === "experts" ? expertsObstacle(each, layer) : undefined)),
  ];
  return obstacles.find((obstacle) => obstacle !== undefined);
}

/** `deviceObstacle` and its cure, for a command that takes `--quant` and `--device`. */
export function deviceRefusal(model: Model, quant: Quant, device: DeviceKind): string | undefined {
  const obstacle = deviceObstacle(model, quant, device, "--quant");
  return obstacle && `${obstacle}; use --device cpu`;
}
