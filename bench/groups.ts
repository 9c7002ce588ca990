// One stream on a tensor-parallel group of two one-thread nodes, against one such node.
import type { Quant } from "../shared/model/layout.js";
import { compare, DECODE, type Scenario, speedFlags, speedScenarios } from "./compare.js";
import { OPTICKS, timed } from "./load.js";
import { type Contender, serve, topologyAt } from "./processes.js";

export interface GroupOptions {
  readonly quant: Quant;
  readonly depth: number;
  readonly rounds: number;
  readonly oneStream?: boolean;
}

export const prose: Scenario = async (target) => {
  const { decodeRate } = await timed(target, { prompt: OPTICKS.slice(0, 80), max_tokens: 64 });
  return { [DECODE]: decodeRate };
};

export async function predictionAt({ url }: Contender): Promise<string> {
  const [{ tensor_parallel: grouping }] = (await topologyAt(url)).rings;
  const { predicted_gain: gain = Number.NaN, predicted_token_ms: ms = Number.NaN } = grouping ?? {};
  return `${gain.toFixed(2)}×, at ${(1000 / ms).toFixed(1)} tokens/s`;
}

export async function measureGroups(model: string, options: GroupOptions): Promise<void> {
  const flags = speedFlags(options);
  const group = await serve("A group of two", model, ...flags, "--threads", 1, "--nodes", 2, "--tensor-parallel", 2);
  // What the two cores can do together, with no link between them.
  const ceiling = await serve("Two threads", model, ...flags, "--threads", 2);
  const alone = await serve("One node", model, ...flags, "--threads", 1);
  const [, ...others] = speedScenarios(8, options.depth);
  await compare([group, ceiling, alone], options.oneStream ? [prose] : [prose, ...others], options.rounds, prose);
  console.log(`Predicted: ${await predictionAt(group)}`);
}
