// Decides where each node is drawn for one ring. The gateway forgets a lost node at once, so the page remembers it for a while.
import type { RingEvent } from "../../../shared/topology-view.js";
import type { Colours } from "./colours.js";
import { type DrawnRing, isDown, type RingNode } from "./snapshot.js";

/** Counted from when the ring serves again. */
const SHOW_LOST_MS = 30_000;
const MAX_LOST = 16;

export interface Seat {
  /** A lost node as it was last seen. */
  readonly node: RingNode;
  readonly lost: boolean;
  /** Its layers when the ring last served, or else those that it is planned to have. */
  readonly held: RingNode["layers"];
  readonly colour: number;
}

export interface Seats {
  readonly ring: readonly Seat[];
  readonly aside: readonly Seat[];
}

export class Seating {
  seats: Seats = { ring: [], aside: [] };
  private lastEventId = 0;
  private lostUntilMs = new Map<string, number>();

  update(drawn: DrawnRing, events: readonly RingEvent[], colours: Colours, nowMs: number): void {
    const { nodes } = drawn;
    const serving = !isDown(drawn);
    const before = [...this.seats.ring, ...this.seats.aside];
    const present = nodes.map((node): Seat => {
      const known = serving ? undefined : before.find((seat) => seat.node.id === node.id);
      return { node, lost: false, held: known?.held ?? node.layers, colour: colours.get(node.id) ?? 0 };
    });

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

    // Until there is a plan, every node outside the other replicas is a candidate for the ring.
    const planned = nodes.some(({ layers }) => layers);
    const ring = present.filter(({ node }) => node.layers || (!planned && node.otherReplica === undefined));
    // A lost node keeps its place, as a break in the ring, until the ring serves without it.
    for (const seat of serving ? [] : lost) {
      const place = this.seats.ring.findIndex(({ node }) => node === seat.node);
      if (place >= 0) ring.splice(place, 0, seat);
    }
    this.seats = { ring, aside: [...lost, ...present].filter((seat) => !ring.includes(seat)) };
  }
}
