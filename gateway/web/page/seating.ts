// Decides where each node is drawn. The gateway forgets a lost node at once, so the page remembers it for a while.
import type { NodeView, TopologyView } from "../../../shared/topology-view.js";

const COLOURS = 6;
/** Counted from when the ring serves again. */
const SHOW_LOST_MS = 30_000;
const MAX_LOST = 16;

export interface Seat {
  /** A lost node as it was last seen. */
  readonly node: NodeView;
  readonly lost: boolean;
  /** Its layers when the ring last served, or else those that it is planned to have. */
  readonly held: NodeView["layers"];
  /** Stays with a node while others come and go. */
  readonly colour: number;
}

export interface Seats {
  readonly ring: readonly Seat[];
  readonly aside: readonly Seat[];
}

export class Seating {
  private seats: Seats = { ring: [], aside: [] };
  private lastEventId = 0;
  private lostUntilMs = new Map<string, number>();

  update({ nodes, state, events }: TopologyView, nowMs: number): Seats {
    const serving = state === "ready" || state === "draining";
    const before = [...this.seats.ring, ...this.seats.aside];
    const present = seatsFor(nodes, before, serving);

    // A node that went with no fault left of its own accord.
    const faulted = events.some(({ id, kind }) => kind === "fault" && id > this.lastEventId);
    this.lastEventId = events.at(-1)?.id ?? 0;
    const untilMs = ({ node }: Seat): number =>
      (serving ? this.lostUntilMs.get(node.id) : undefined) ?? nowMs + SHOW_LOST_MS;
    const lost = before
      .filter((seat) => (seat.lost || faulted) && !nodes.some(({ id }) => id === seat.node.id) && untilMs(seat) > nowMs)
      .slice(0, MAX_LOST)
      .map((seat) => ({ ...seat, lost: true }));
    this.lostUntilMs = new Map(lost.map((seat) => [seat.node.id, untilMs(seat)]));

    // Until there is a plan, every node is a candidate for the ring.
    const planned = nodes.some(({ layers }) => layers);
    const ring = present.filter(({ node }) => node.layers || !planned);
    // A lost node keeps its place, as a break in the ring, until the ring serves without it.
    for (const seat of serving ? [] : lost) {
      const place = this.seats.ring.findIndex(({ node }) => node === seat.node);
      if (place >= 0) ring.splice(place, 0, seat);
    }
    this.seats = { ring, aside: [...lost, ...present].filter((seat) => !ring.includes(seat)) };
    return this.seats;
  }
}

/** A newcomer gets the colour that is least used. */
function seatsFor(nodes: readonly NodeView[], before: readonly Seat[], serving: boolean): Seat[] {
  const uses = Array.from({ length: COLOURS }, (_, each) => before.filter((seat) => seat.colour === each).length);
  return nodes.map((node) => {
    const known = before.find((seat) => seat.node.id === node.id);
    const colour = known?.colour ?? uses.indexOf(Math.min(...uses));
    if (!known) uses[colour]++;
    return { node, lost: false, held: serving ? node.layers : (known?.held ?? node.layers), colour };
  });
}
