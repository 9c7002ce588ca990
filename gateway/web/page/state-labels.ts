// The word and the colour for each state of a model or a ring.
import { setText } from "./dom.js";
import type { Condition } from "./snapshot.js";

export type Tone = "good" | "warn" | "bad" | "calm";

export const STATES: Record<Condition["state"], { readonly label: string; readonly tone: Tone }> = {
  waiting: { label: "Waiting for nodes", tone: "warn" },
  loading: { label: "Loading", tone: "warn" },
  ready: { label: "Ready", tone: "good" },
  recovering: { label: "Recovering", tone: "warn" },
  swapped: { label: "Swapped out", tone: "calm" },
  failed: { label: "Failed", tone: "bad" },
  unloading: { label: "Unloading", tone: "calm" },
  draining: { label: "Shutting down", tone: "warn" },
};

export function showState(element: HTMLElement, state: Condition["state"]): void {
  setText(element, STATES[state].label);
  element.dataset.tone = STATES[state].tone;
}
