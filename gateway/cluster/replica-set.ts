// One model's rings, and what each node holds of it. It carries decisions out, and makes none.
import type { Introduction, JoinResponse, Measure } from "../../shared/generated/ring_service.js";
import { longestContext, withHalfContext } from "../ring/context.js";
import type { Member } from "../ring/member.js";
import { type Arrangement, hasGroups, planOf, uses } from "../ring/plan.js";
import { leastKvTokens, withContext } from "../ring/requirements.js";
import { Ring } from "../ring/ring.js";
import type { CarriedAdapters } from "./carried-adapters.js";
import type { Eligible } from "./eligibility.js";
import type { Fleet } from "./fleet.js";
import { type Holding, holdingOf } from "./ledger.js";
import { Prefetcher } from "./prefetcher.js";

export class ReplicaSet {
  readonly rings: readonly Ring[];
  /** What nodes have loaded. A stage outlives its epoch, since the next plan is likely to ask for the same one. */
  private readonly loaded = new Map<Member, Holding>();
  /** Those that have been told to prepare, and have not been released since. */
  private readonly engaged = new Set<Member>();
  private readonly introduced = new WeakSet<Member>();
  private readonly prefetcher: Prefetcher;

  constructor(
    private readonly fleet: Fleet,
    private readonly adapters: CarriedAdapters,
    private readonly introduction: Introduction,
    count: number,
    private readonly pinned: boolean,
  ) {
    const { model } = introduction;
    this.rings = Array.from({ length: count }, () => new Ring(model, fleet.clock));
    this.prefetcher = new Prefetcher(fleet.clock, (member, prefetch) =>
      this.order(member, { $case: "prefetch", value: { ...prefetch, model } }),
    );
  }

  get live(): Ring[] {
    return this.rings.filter((ring) => ring.isLive);
  }

  /** The longest sequence that some replica takes, or last took. Undefined until there has been a plan. */
  get contextTokens(): number | undefined {
    const plans = this.live.flatMap(({ current }) => current ?? []);
    const known = plans.length > 0 ? plans : this.rings.flatMap(({ latest }) => latest ?? []);
    return known.length > 0 ? Math.max(...known.map(({ contextTokens }) => contextTokens)) : undefined;
  }

  get hasPending(): boolean {
    return this.rings.some((ring) => ring.pending);
  }

  get isActivating(): boolean {
    return this.rings.some((ring) => ring.phase === "activating");
  }

  get prepared(): Ring[] {
    return this.rings.filter((ring) => ring.phase === "prepared");
  }

  uses(member: Member): boolean {
    return this.rings.some((ring) => ring.uses(member));
  }

  /** What the nodes hold now. */
  get holdings(): Holding[] {
    return [...this.held().values()];
  }

  /** What they will hold once every pending plan is live. */
  get targets(): Holding[] {
    return this.rings.flatMap((ring) => [...this.holdingsIn(ring.pending ?? ring.current).values()]);
  }

  /** Whether a pending plan asks more of any node than it holds now. */
  get needsMoreMemory(): boolean {
    const pending = this.rings.flatMap((ring) => [...this.holdingsIn(ring.pending)]);
    return pending.some(([member, { bytes }]) => bytes > (this.loaded.get(member)?.bytes ?? 0));
  }

  /** For each node, the larger of what it holds and what it is preparing. */
  get reservations(): Holding[] {
    const reserved = this.held();
    for (const { pending } of this.rings) {
      for (const [member, holding] of this.holdingsIn(pending)) {
        if (holding.bytes > (reserved.get(member)?.bytes ?? 0)) reserved.set(member, holding);
      }
    }
    return [...reserved.values()];
  }

  prepare(ring: Ring, arrangement: Arrangement): void {
    this.prefetcher.stop();
    for (const { node } of arrangement.stages) {
      this.introduce(node);
      this.engaged.add(node);
    }
    ring.prepare(planOf(this.fleet.newEpoch(), arrangement, hasGroups(arrangement) ? [] : this.adapters.carried));
  }

  /** A node holds one stage of a model, so a replica that had any of the plan's nodes stops. */
  activate(ring: Ring): void {
    const holdings = this.holdingsIn(ring.pending);
    ring.activate();
    for (const [member, holding] of holdings) {
      this.loaded.set(member, holding);
      for (const other of this.rings) {
        if (uses(other.current, member)) other.endEpoch("planned", "its nodes are moving to another replica");
      }
    }
    this.releaseUnused();
  }

  /** Gives each live ring the smallest KV pool, on the same nodes. A context that follows memory is cut until it `fits`. */
  shrink(fits: (holdings: readonly Holding[]) => boolean): void {
    const { requirements } = this.adapters;
    const cut = (plan: Arrangement, mostTokens: number): Arrangement => {
      const contextTokens = Math.min(plan.contextTokens, mostTokens);
      const kvTokens = Math.min(plan.kvTokens, leastKvTokens(withContext(requirements, contextTokens)));
      return { ...plan, contextTokens, kvTokens };
    };
    const plans = this.live.flatMap(({ current }) => current ?? []);
    const longest = Math.max(...plans.map(({ contextTokens }) => contextTokens));
    const mostTokens = longestContext(requirements.contextTokens, longest, (tokens) =>
      fits(plans.flatMap((plan) => [...this.holdingsIn(cut(plan, tokens)).values()])),
    );
    const isLarger = (plan: Arrangement): boolean =>
      plan.contextTokens > mostTokens || plan.kvTokens > cut(plan, mostTokens).kvTokens;
    const roomy = this.live.filter(({ current }) => current && isLarger(current));
    if (this.isActivating || roomy.every(({ pending }) => pending && !isLarger(pending))) return;
    // A pending plan may have a node that a live ring is now keeping.
    for (const ring of this.rings) ring.cancelPending();
    for (const ring of roomy) if (ring.current) this.prepare(ring, cut(ring.current, mostTokens));
  }

  /** Ends every plan, and frees all of the model's memory. */
  stop(reason: string): void {
    this.prefetcher.stop();
    for (const ring of this.rings) ring.stop(reason);
    this.releaseUnused();
  }

  releaseUnused(): void {
    for (const member of this.engaged) if (!this.uses(member)) this.release(member);
  }

  release(member: Member): void {
    this.loaded.delete(member);
    this.engaged.delete(member);
    member.send({ $case: "release", value: { model: this.introduction.model } });
  }

  prefetch(nodes: readonly Eligible[], place: (survivors: readonly Eligible[]) => Arrangement | undefined): void {
    const [only, ...others] = this.live;
    // With a second replica, streams have somewhere to go while layers are fetched.
    if (only?.current && others.length === 0 && !this.hasPending) this.prefetcher.start(only.current, nodes, place);
  }

  measure(member: Member, what: Omit<Measure, "model">): void {
    const { model } = this.introduction;
    this.fleet.measurements.noteAsked(member, model);
    this.order(member, { $case: "measure", value: { ...what, model } });
  }

  forgetMember(member: Member): void {
    this.prefetcher.stop();
    this.loaded.delete(member);
    this.engaged.delete(member);
  }

  /** Tells the nodes that the model is gone for good. */
  remove(): void {
    this.stop("the model was unloaded");
    for (const member of this.fleet.roster.members) {
      if (this.introduced.has(member)) member.send({ $case: "forget", value: this.introduction.model });
    }
  }

  close(): void {
    this.prefetcher.stop();
    for (const ring of this.rings) ring.close();
  }

  /** What each node holds now. Shrinking takes a new plan, so only a ring that is up, or coming up, has KV to spare. */
  held(): Map<Member, Holding> {
    const canShrink = (member: Member): boolean =>
      this.rings.some((ring) => uses(ring.phase === "activating" ? ring.pending : ring.current, member));
    return new Map(
      [...this.loaded].map(([member, holding]) => [
        member,
        canShrink(member) ? holding : { ...holding, spareBytes: 0, contextBytes: 0 },
      ]),
    );
  }

  private holdingsIn(plan: Arrangement | undefined): Map<Member, Holding> {
    if (!plan) return new Map();
    const { requirements } = this.adapters;
    // A pinned model cannot take turns, so it gives up all of its context that it can.
    const shortest = this.pinned ? requirements : withHalfContext(requirements, plan.contextTokens);
    return new Map(plan.stages.map((stage) => [stage.node, holdingOf(shortest, plan, stage)]));
  }

  private introduce(member: Member): void {
    if (!this.introduced.has(member)) member.send({ $case: "introduce", value: this.introduction });
    this.introduced.add(member);
  }

  private order(member: Member, message: JoinResponse["message"]): void {
    this.introduce(member);
    member.send(message);
  }
}
