import { STEP_LIMITS } from "../../shared/devices.js";
import { invalid } from "../../shared/errors.js";
import type { GroupChunk } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import type { Chunk, RunnerSettings } from "../backends/backend.js";
import type { GroupLinks } from "./group-links.js";
import type { LoadedLayers } from "./loaded-layers.js";

/** The first member has checked the step in full. This keeps a run within this node's own memory. */
function chunksOf(given: readonly GroupChunk[], hidden: Float32Array, settings: RunnerSettings): Chunk[] {
  const width = settings.cache.model.spec.hidden;
  const tokens = sum(given.map((chunk) => chunk.tokens));
  const isWithin = ({ position, tokens, logitRows }: GroupChunk): boolean =>
    position + tokens <= settings.contextTokens && logitRows <= tokens;
  if (
    tokens === 0 ||
    tokens > STEP_LIMITS.cpu.stepTokens ||
    hidden.length !== tokens * width ||
    !given.every(isWithin)
  ) {
    throw invalid("the group's first member started a run that is out of bounds");
  }
  let end = 0;
  return given.map(({ windowPages, coordinates, ...chunk }) => {
    end += chunk.tokens * width;
    return {
      ...chunk,
      windowPages: windowPages.length > 0 ? windowPages : undefined,
      coordinates: coordinates.length > 0 ? coordinates : undefined,
      hidden: hidden.subarray(end - chunk.tokens * width, end),
    };
  });
}

/** Does whatever runs a group's first member starts, until one fails or the group is closed. */
export async function follow(loaded: LoadedLayers, group: GroupLinks, onRun: (ms: number) => void): Promise<never> {
  while (true) {
    const { chunks, hidden } = await group.nextRun();
    onRun(await loaded.follow(group, chunksOf(chunks, hidden, loaded.settings)));
  }
}
