// The middle of the ring: a mark for each layer of the model, in the colour of the node that holds it.
import { byId, setText, svgPath } from "./dom.js";
import { counted, formatPercent } from "./format.js";
import type { Seat } from "./seating.js";
import type { DrawnRing } from "./snapshot.js";

const RADIUS = 45;
const GAP_TURNS = 0.008;

function arc(fromTurns: number, toTurns: number): string {
  const at = (turns: number): string =>
    `${RADIUS * Math.sin(2 * Math.PI * turns)} ${-RADIUS * Math.cos(2 * Math.PI * turns)}`;
  return `M${at(fromTurns)}A${RADIUS} ${RADIUS} 0 ${toTurns - fromTurns > 0.5 ? 1 : 0} 1 ${at(toTurns)}`;
}

function markOf(layer: number, layers: number, seats: readonly Seat[]): SVGPathElement {
  const gap = Math.min(GAP_TURNS, 0.3 / layers) / 2;
  const mark = svgPath("layer", arc(layer / layers + gap, (layer + 1) / layers - gap));
  const holders = seats.filter(({ node }) => node.layers && layer >= node.layers.start && layer < node.layers.end);
  const holder = holders.find(({ lost }) => !lost);
  if (holder) mark.dataset.colour = String(holder.colour);
  else if (holders.length > 0) mark.dataset.kind = "lost";
  return mark;
}

function captionOf({ nodes, layers, state }: DrawnRing): readonly [figure: string, caption: string] {
  const downloads = nodes.flatMap(({ download }) => download ?? []);
  const doneBytes = downloads.reduce((sum, { done_bytes }) => sum + done_bytes, 0);
  const totalBytes = downloads.reduce((sum, { total_bytes }) => sum + total_bytes, 0);
  if (state !== "ready" && doneBytes < totalBytes) return [formatPercent(doneBytes / totalBytes), "downloaded"];
  if (layers === 0) return ["", ""];
  if (state === "swapped") return [counted(layers, "layer"), "swapped out"];
  const holders = nodes.filter((node) => node.layers).length;
  return [counted(layers, "layer"), holders > 0 ? `on ${counted(holders, "node")}` : "to place"];
}

export function showDial(view: DrawnRing, seats: readonly Seat[]): void {
  const marks = Array.from({ length: view.layers }, (_, layer) => markOf(layer, view.layers, seats));
  byId("dial-layers", SVGSVGElement).replaceChildren(...marks);
  const [figure, caption] = captionOf(view);
  setText(byId("dial-figure", HTMLElement), figure);
  setText(byId("dial-caption", HTMLElement), caption);
}
