// What is served, the state of the ring, and why it cannot serve.
import type { TopologyView } from "../../../shared/topology-view.js";
import { ApiError } from "./api.js";
import { byId, setText } from "./dom.js";
import { counted } from "./format.js";
import type { Seats } from "./seating.js";

type Tone = "good" | "warn" | "bad";

const STATES: Record<TopologyView["state"], readonly [label: string, tone: Tone]> = {
  waiting: ["Waiting for nodes", "warn"],
  loading: ["Loading", "warn"],
  ready: ["Ready", "good"],
  recovering: ["Recovering", "warn"],
  draining: ["Shutting down", "warn"],
};

const state = byId("state", HTMLElement);
const reason = byId("reason", HTMLElement);

function show(label: string, tone: Tone, why: string): void {
  setText(state, label);
  setText(reason, why);
  state.dataset.tone = reason.dataset.tone = tone;
  document.title = tone === "good" ? "Ringlet" : `${label} · Ringlet`;
}

function explain(view: TopologyView, { ring, aside }: Seats): string {
  if (view.state === "draining") return "The gateway is finishing its requests, and takes no new ones.";
  if (view.state === "ready") {
    const lost = aside.filter((seat) => seat.lost && seat.held).length;
    return lost ? `The ring has re-formed on ${counted(ring.length, "node")} after losing ${lost}.` : "";
  }
  return outageOf(view) ?? "";
}

/** The ring has not served yet, and nothing has gone wrong. */
export function isStarting({ state, events }: TopologyView): boolean {
  return (state === "waiting" || state === "loading") && events.every(({ kind }) => kind === "notice");
}

/** Why the ring can give no reply now. Undefined when it can, or is finishing those that it has begun. */
export function outageOf(view: TopologyView): string | undefined {
  const { state, reason } = view;
  if (state === "ready" || state === "draining") return undefined;
  return `${isStarting(view) ? "The ring is not ready yet" : "The ring cannot serve"}${reason ? `: ${reason}` : ""}.`;
}

export function showStatus(view: TopologyView, seats: Seats): void {
  document.body.classList.remove("stale");
  setText(byId("model", HTMLElement), view.model);
  const quant = view.quant === "none" ? "not quantised" : view.quant;
  setText(byId("model-facts", HTMLElement), `${quant} · ${view.context_tokens.toLocaleString("en")}-token context`);
  show(...STATES[view.state], explain(view, seats));
}

/** Returns the message that it shows. */
export function showFailure(error: unknown): string {
  document.body.classList.add("stale");
  const refused = error instanceof ApiError && error.status === 403;
  const detail = error instanceof ApiError ? error.message : "The gateway does not answer.";
  const message = refused ? detail : `${detail} The page keeps trying; what it shows may be out of date.`;
  show(refused ? "Refused" : "Unreachable", "bad", message);
  return message;
}
