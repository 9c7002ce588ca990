import type { Clock } from "../clock.js";
import { Distances } from "./distances.js";
import { Ledger } from "./ledger.js";
import { LinkHealth } from "./link-health.js";
import { Measurements } from "./measurements.js";
import type { Quorum } from "./quorum.js";
import { Roster } from "./roster.js";

/** What is known of the nodes, whichever model they serve. The cluster writes it, and each model's planning reads it. */
export class Fleet {
  readonly roster: Roster;
  readonly links: LinkHealth;
  readonly measurements: Measurements;
  readonly distances = new Distances();
  /** Whether any model has served yet. */
  everLive = false;

  constructor(
    readonly clock: Clock,
    readonly quorum: Quorum,
    private nextEpoch: number,
  ) {
    this.roster = new Roster(clock);
    this.links = new LinkHealth(clock);
    this.measurements = new Measurements(clock);
  }

  /** All of the members' memory, with nothing taken. */
  get memory(): Ledger {
    return Ledger.of(this.roster.members.flatMap(({ memory }) => memory));
  }

  /** Epochs differ across models and replicas, so that a step or a result needs no other address. */
  newEpoch(): number {
    return this.nextEpoch++;
  }
}
