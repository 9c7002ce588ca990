// Which models a device's kernels can run. The CPU's run all of them.

import { DEVICES, type Device } from "../devices.js";
import type { Model } from "./manifest.js";
import type { Attending } from "./parts/attention.js";
import { attentionsIn, type Block, expertsIn } from "./parts/block.js";
import { runSingly } from "./parts/experts.js";
import { tileTokensOf } from "./parts/tower.js";
import type { ModelSpec } from "./spec.js";

/** The tile of CUDA's kernel for quantised experts. */
const EXPERT_TILE = 64;
/** The widest heads that each kind of GPU is known to attend with. */
const WIDEST_HEADS = { cpu: Infinity, webgpu: 576, cuda: 256 };

function attentionObstacle({ headDim, rope }: Attending, { kind }: Device, sees: boolean): string | undefined {
  if (headDim % 8 !== 0 || headDim < 16 || headDim > WIDEST_HEADS[kind]) {
    return `the GPU kernels cannot run heads of size ${headDim}`;
  }
  // With several positions for a token, heads are rotated before the kernel.
  const rotated = rope && !(sees && rope.axes) ? 2 * rope.frequencies.length : 0;
  return rotated % 16 === 0 ? undefined : `the GPU kernels cannot rotate ${rotated} of a head's dimensions`;
}

function expertsObstacle(block: Block, hidden: number, device: Device): string | undefined {
  const experts = expertsIn(block);
  if (!experts) return undefined;
  if (runSingly(experts)) return "the GPU kernels cannot run the GELU experts that enable_moe_block turns on";
  if (device.lacksExperts) return "this GPU failed its self-test of experts";
  const { intermediate } = experts;
  if (hidden % EXPERT_TILE === 0 && intermediate % EXPERT_TILE === 0) return undefined;
  return `the GPU kernels cannot run experts of ${hidden} × ${intermediate}, which are not multiples of ${EXPERT_TILE}`;
}

/** CUDA attends both ways only with its flash kernel, which needs the same compute capability as its experts do. */
function encoderObstacle({ encoder, tower }: ModelSpec, device: Device): string | undefined {
  if (device.kind !== "cuda" || !device.lacksExperts || !(encoder || tower)) return undefined;
  const without = encoder ? "" : ", unless it is served with --no-pictures";
  return `CUDA needs compute capability 8.0 for this model${without}`;
}

/** A tile whose tokens all see each other cannot be given to attention in pieces. */
function mutualObstacle(
  { tower, blocks, maxPositions }: ModelSpec,
  { maxChunkTokens = Infinity }: Device,
): string | undefined {
  const windowed = attentionsIn(blocks).some(({ window = Infinity }) => window < maxPositions);
  if (!windowed || !tower?.placeholders?.mutual || tileTokensOf(tower) <= maxChunkTokens) return undefined;
  return "this GPU failed its self-test of sliding windows, which this model needs unless it is served with --no-pictures";
}

/** Why the device cannot run the model; undefined when it can. */
export function deviceObstacle({ spec }: Model, device: Device): string | undefined {
  if (DEVICES[device.kind].kernels === "cpu") return undefined;
  const blocks = [...spec.blocks, ...(spec.tower?.blocks ?? [])];
  const obstacles = [
    ...attentionsIn(blocks).map((mixer) => attentionObstacle(mixer, device, spec.tower !== undefined)),
    ...blocks.map((block) => expertsObstacle(block, spec.hidden, device)),
  ];
  return (
    encoderObstacle(spec, device) ??
    mutualObstacle(spec, device) ??
    obstacles.find((obstacle) => obstacle !== undefined)
  );
}

/** `deviceObstacle` and its cure, for a command that takes `--device`. */
export function deviceRefusal(model: Model, device: Device): string | undefined {
  const obstacle = deviceObstacle(model, device);
  return obstacle && `${obstacle}; use --device cpu`;
}
