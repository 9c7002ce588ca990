// Lays the nodes out clockwise from the gateway: down the right, across the bottom and up the left.
// The cards sit in a grid and the track is drawn through them, so any number of nodes fits any width.
import { showDial } from "./dial.js";
import { byId, setChildren, setText } from "./dom.js";
import { formatMs } from "./format.js";
import { NodeCard } from "./node-card.js";
import type { Seat, Seats } from "./seating.js";
import { type DrawnRing, isServing } from "./snapshot.js";
import { drawTrack, type Hop } from "./track.js";

/** With more nodes than this, the cards are made shorter. */
const MAX_ROOMY_NODES = 5;

const ring = byId("ring", HTMLElement);
const gateway = byId("gateway", HTMLElement);
const list = byId("ring-nodes", HTMLElement);

let cards = new Map<string, NodeCard>();
let hops: readonly Hop[] = [];

const redraw = (): void => drawTrack(ring, [gateway, ...list.children], hops);
new ResizeObserver(redraw).observe(ring);

/** The gateway has row 1. */
function gridArea(index: number, count: number): string {
  const rows = Math.floor(count / 2);
  if (index < rows) return `${2 + index} / 2`;
  return index >= count - rows ? `${1 + count - index} / 1` : `${2 + rows} / 1 / auto / span 2`;
}

function hopsOf(view: DrawnRing, seats: readonly Seat[]): Hop[] {
  return [view.link_ms, ...seats.map(({ node }) => node.link_ms)].map((delayMs, index) => {
    if (seats[index - 1]?.lost || seats[index]?.lost) return { kind: "broken", delayMs: null };
    return { kind: !isServing(view) ? "down" : view.running > 0 ? "flowing" : "idle", delayMs };
  });
}

/** A machine that works only for other models is not a standby, so only the list of machines shows it. */
function concernsRing({ node, lost }: Seat): boolean {
  return lost || !node.isInUse || node.otherReplica !== undefined;
}

export function showRing(view: DrawnRing, seats: Seats): void {
  const known = cards;
  cards = new Map();
  function cardFor(seat: Seat, area: string): HTMLElement {
    const card = known.get(seat.node.id) ?? new NodeCard();
    cards.set(seat.node.id, card);
    card.show(seat, area !== "");
    card.element.style.gridArea = area;
    return card.element;
  }

  const count = seats.ring.length;
  const inRing = seats.ring.map((seat, index) => cardFor(seat, gridArea(index, count)));
  const aside = seats.aside.filter(concernsRing).map((seat) => cardFor(seat, ""));
  setChildren(list, inRing);
  setChildren(byId("aside-nodes", HTMLElement), aside);
  byId("aside", HTMLElement).hidden = aside.length === 0;
  ring.classList.toggle("dense", count > MAX_ROOMY_NODES);
  ring.classList.toggle("sparse", count < 2);
  ring.classList.toggle("even", count % 2 === 0);

  const firstHop = view.link_ms === null ? "" : `, ${formatMs(view.link_ms)} to the first node`;
  setText(byId("gateway-link", HTMLElement), firstHop);
  showDial(view, seats.ring);
  hops = hopsOf(view, seats.ring);
  redraw();
}
