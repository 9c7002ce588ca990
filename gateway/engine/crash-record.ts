// Tells a sequence that kills nodes from one that was merely running when they died. The first kind does it again at
// the same place, and does it alone. A sequence whose steps keep breaking a link is found likewise, with more patience.
import type { StepSequence } from "../../shared/generated/node_service.js";
import type { Outage } from "../ring/outage.js";

/** One crash may be anyone's doing, so everything is replayed together. After a repeat, the sequence runs alone. */
const SUSPECT_AFTER_REPEATS = 2;
/** A fault such as a shortage of memory may strike at a different place each time. */
const SUSPECT_AFTER_CRASHES = 6;
/** Links mostly drop for reasons of their own, so only drops with no headway between them count. */
const SUSPECT_AFTER_DROPS = 10;

interface Exposure {
  /** Kept whole, because its cause is revised as more is learned. */
  readonly outage: Outage;
  /** The sequence's positions that were in flight. */
  readonly start: number;
  readonly end: number;
  /** Whether no other sequence was in flight. */
  readonly alone: boolean;
  /** Whether other models and replicas were being held back too. */
  readonly isolated: boolean;
}

interface Verdict {
  readonly crashes: number;
  readonly reason: string;
}

/** The outages that came while a sequence was in flight, since it last gave its client anything. */
export class CrashRecord {
  private exposures: Exposure[] = [];
  /** How far the sequence has got since the latest of them. */
  private reached = 0;
  /** How far it has ever got. */
  private furthest = 0;
  /** The outages since it last got further than ever before. */
  private setbacks: Exposure[] = [];

  add(exposure: Exposure): void {
    this.exposures.push(exposure);
    this.setbacks.push(exposure);
    this.reached = 0;
  }

  reach(position: number): void {
    this.reached = position;
    if (position <= this.furthest) return;
    this.furthest = position;
    this.setbacks = [];
  }

  clear(): void {
    this.exposures = [];
    this.setbacks = [];
  }

  get suspect(): boolean {
    if (this.exposures.length === 0) return false;
    return this.isSuspicious(this.crashes(), 0) || this.drops().length >= SUSPECT_AFTER_DROPS;
  }

  /** A node's death is the one fault that a request for another model could have caused. */
  get suspectedOfKilling(): boolean {
    return this.suspect && this.crashes().at(-1)?.outage.cause === "lost";
  }

  /** Set once a suspect has crashed the ring again while it ran alone. */
  get verdict(): Verdict | undefined {
    return this.crashVerdict() ?? this.dropVerdict();
  }

  private dropVerdict(): Verdict | undefined {
    const drops = this.drops();
    const latest = drops.at(-1);
    if (!latest?.alone || drops.length <= SUSPECT_AFTER_DROPS) return undefined;
    const reason = `a link dropped, as it did each time before the request got any further (${latest.outage.reason})`;
    return { crashes: drops.length, reason };
  }

  private drops(): Exposure[] {
    return this.setbacks.filter(({ outage }) => outage.cause === "link");
  }

  private crashVerdict(): Verdict | undefined {
    const crashes = this.crashes();
    const latest = crashes.at(-1);
    if (!latest?.alone || !this.isSuspicious(crashes, 1)) return undefined;
    if (latest.outage.cause === "lost" && !latest.isolated) return undefined;
    return { crashes: crashes.length, reason: latest.outage.reason };
  }

  private crashes(): Exposure[] {
    return this.exposures.filter(({ outage }) => outage.blamesRequests);
  }

  /** With a `margin`, it takes that many more crashes. */
  private isSuspicious(crashes: readonly Exposure[], margin: number): boolean {
    if (crashes.length >= SUSPECT_AFTER_CRASHES + margin) return true;
    const latest = crashes.at(-1);
    if (!latest || this.reached >= latest.end) return false;
    const repeats = crashes.filter(({ start, end }) => start < latest.end && latest.start < end);
    return repeats.length >= SUSPECT_AFTER_REPEATS + margin;
  }
}

/** For each sequence in the steps that an outage interrupted, by its id. */
export function exposuresTo(
  outage: Outage,
  inFlight: readonly StepSequence[],
  isolated: boolean,
): Map<number, Exposure> {
  const alone = inFlight.every(({ id }) => id === inFlight[0].id);
  const exposures = new Map<number, Exposure>();
  for (const { id, position, tokens } of inFlight) {
    // A tile has no tokens.
    const end = position + Math.max(1, tokens.length);
    const start = Math.min(position, exposures.get(id)?.start ?? position);
    exposures.set(id, { outage, start, end, alone, isolated });
  }
  return exposures;
}
