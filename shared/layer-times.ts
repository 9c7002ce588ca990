// How fast a device runs one model, as measured on layers of that model's shape.
import { twoFigures } from "./format.js";
import type { LayerTimes } from "./generated/ring_service.js";
import type { ModelSpec } from "./model/spec.js";

/** Devices are compared on a request with a prompt of 512 tokens and a reply of 128. */
const PROMPT_TOKENS_PER_REPLY_TOKEN = 4;
/** Speeds within this ratio count as equal, so that noise in measuring them does not move layers. */
const SAME_SPEED_RATIO = 1.25;

/** The layer that is measured. A model's first and last layers may differ from the rest. */
export function typicalLayer({ layers }: Pick<ModelSpec, "layers">): number {
  return Math.floor(layers / 2);
}

/** One layer's time for a token of a reply, with that token's share of the prompt. */
export function replyTokenMs({ decodeMs, prefillMs }: LayerTimes): number {
  return decodeMs + PROMPT_TOKENS_PER_REPLY_TOKEN * prefillMs;
}

/** Whether the first speed is the greater by more than noise. */
export function outruns(speed: number, other: number): boolean {
  return speed > SAME_SPEED_RATIO * other;
}

export function describeTimes({ decodeMs, prefillMs }: LayerTimes): string {
  return `a layer takes ${twoFigures(decodeMs)} ms for a reply's token and ${twoFigures(prefillMs)} ms for a prompt's`;
}
