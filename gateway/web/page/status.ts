// The chosen model, the state of the ring that is drawn, and why it cannot serve.
import type { ModelCard } from "../../../shared/model-view.js";
import { ApiError } from "./api.js";
import { byId, setText } from "./dom.js";
import { counted, factsOf } from "./format.js";
import type { Seats } from "./seating.js";
import { type Condition, type DrawnRing, isDown } from "./snapshot.js";
import { STATES, type Tone } from "./state-labels.js";

const state = byId("state", HTMLElement);
const reason = byId("reason", HTMLElement);

function show(label: string, tone: Tone, why: string): void {
  setText(state, label);
  setText(reason, why);
  state.dataset.tone = reason.dataset.tone = tone;
  document.title = tone === "good" ? "Ringlet" : `${label} · Ringlet`;
}

function describeGroups({ tensor_parallel: grouping }: DrawnRing): string {
  if (!grouping) return "";
  if (grouping.reason) return `No tensor parallelism: ${grouping.reason}.`;
  const gain = grouping.predicted_gain?.toFixed(2);
  return `Nodes with the same layers work as a group${gain ? `, predicted to give one stream ${gain} times its speed` : ""}.`;
}

function explain(condition: DrawnRing, { ring, aside }: Seats): string {
  if (condition.state === "draining") return "The gateway is finishing its requests, and takes no new ones.";
  if (condition.state === "swapped") return "Other models have the memory. A request brings this one back.";
  if (condition.state === "ready") {
    const lost = aside.filter((seat) => seat.lost && seat.held).length;
    return lost
      ? `The ring has re-formed on ${counted(ring.length, "node")} after losing ${lost}.`
      : describeGroups(condition);
  }
  return outageOf(condition) ?? "";
}

/** Why no reply can be had now. Undefined when one can, or the ring is finishing those that it has begun. */
export function outageOf(condition: Condition): string | undefined {
  if (!isDown(condition)) return undefined;
  const { state, reason, isStarting } = condition;
  const trouble = isStarting ? "The ring is not ready yet" : "The ring cannot serve";
  const because = reason ? `: ${reason.replace(/\.$/, "")}` : "";
  return `${state === "failed" ? "The model could not be opened" : trouble}${because}.`;
}

export function showStatus(card: ModelCard, condition: DrawnRing, seats: Seats): void {
  document.body.classList.remove("stale");
  setText(byId("model", HTMLElement), card.id);
  setText(byId("model-facts", HTMLElement), factsOf(card).join(" · "));
  const { label, tone } = STATES[condition.state];
  show(label, tone, explain(condition, seats));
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
