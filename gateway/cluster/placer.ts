// Decides again where a model should be when its circumstances have changed, and starts to move it there. Other
// models coming and going are no such change for one that serves, unless they leave room for a longer context.
import { sum } from "../../shared/sum.js";
import { withHalfContext } from "../ring/context.js";
import type { Member } from "../ring/member.js";
import { type Arrangement, hasGroups, type Plan, plannedBytes, sameProcesses, sameStages, uses } from "../ring/plan.js";
import { leastKvTokens, withoutGroups } from "../ring/requirements.js";
import type { Ring } from "../ring/ring.js";
import { speedsOf } from "../ring/speeds.js";
import { decideWithAdapters } from "./adapter-room.js";
import { type Previous, SPARE_SHARE } from "./allocate.js";
import { type Decision, decide, type Situation } from "./decision.js";
import type { Deployment } from "./deployment.js";
import type { Eligible } from "./eligibility.js";
import type { Fleet } from "./fleet.js";
import { heldBytes, type Ledger } from "./ledger.js";
import { Planner, type Proposal } from "./planner.js";
import { countNodes } from "./quorum.js";
import { NO_NODE_YET } from "./reasons.js";
import { replicaAdvice } from "./replica-advice.js";

/** After the gateway's own pause nodes get this long to return, or the first one back would load every layer. */
export const REJOIN_AFTER_PAUSE_MS = 5000;

const NO_TARGET = "the model that it drafts for is not in memory";

/** A model is reloaded for a longer context only if that is this many times as long. */
const WORTH_LENGTHENING = 1.25;

/** What a ring is worth when it serves and may keep all of its nodes. */
const INTACT = 3;

function leastBytesOf({ requirements }: Deployment): number {
  const layers = { start: 0, end: requirements.footprints.cpu.layers };
  return plannedBytes(requirements, leastKvTokens(requirements), { device: "cpu" }, layers);
}

function growsContext({ requirements }: Deployment): boolean {
  return requirements.longer !== undefined;
}

export class Placer {
  private readonly nodes: readonly Eligible[];

  /** Each review makes a new one. `others` come least recently used first. */
  constructor(
    private readonly fleet: Fleet,
    private readonly deployment: Deployment,
    private readonly others: readonly Deployment[],
  ) {
    this.nodes = deployment.eligibility.list((member) => deployment.replicas.uses(member));
  }

  get isOutdated(): boolean {
    return !this.deployment.replicas.isActivating && this.deployment.placedFor !== this.circumstances();
  }

  place(): void {
    const reasonToWait = this.reasonToWait();
    if (this.deployment.isExpired) this.deployment.swapOut("its keep_alive ran out");
    else if (this.deployment.lacksTarget && this.deployment.replicas.reservations.length > 0)
      this.deployment.swapOut(NO_TARGET);
    else if (reasonToWait) this.wait(reasonToWait);
    else if (this.awaitsMeasurements) this.waitForMeasurements();
    else this.decide();
    this.deployment.placedFor = this.circumstances();
  }

  prefetch(): void {
    const { replicas } = this.deployment;
    const nodes = this.nodes.filter(({ member, reserveFor }) => !reserveFor || replicas.uses(member));
    replicas.prefetch(nodes, (survivors) => this.planner.place(survivors, this.freeMemory(), SPARE_SHARE));
  }

  /** For the adapters that the model carries just now. */
  private get planner(): Planner {
    const { requirements, whyPlain, replicas } = this.deployment;
    return new Planner(withoutGroups(requirements, whyPlain), replicas.contextTokens);
  }

  /**
   * A summary of what a decision depends on, so that the model is placed again when it changes. Other models' memory is
   * left out while this one serves or is being fetched.
   */
  private circumstances(): string {
    const { deployment, others } = this;
    const { replicas, usage, isLive, rings } = deployment;
    const nodes = this.nodes.map(({ member, flops, settled, distanceMs, limit }) => [
      member.instance,
      flops,
      settled || this.isTrusted(member),
      distanceMs,
      limit?.untilMs,
      limit?.mayRetry,
    ]);
    const mayRegrow = !usage.isWanted && rings.some(({ current }) => current?.squeezed);
    const isStuck = !isLive && (!replicas.hasPending || deployment.blockedBy);
    // Others' pending plans are left out while this one has its own, or two could replan in turn for ever.
    const heldBy = (other: Deployment): unknown =>
      replicas.hasPending
        ? [heldBytes(other.replicas.holdings), other.usage.running]
        : heldBytes(other.replicas.reservations);
    return JSON.stringify([
      deployment.isExpired,
      this.reasonToWait(),
      this.awaitsMeasurements,
      nodes,
      mayRegrow,
      deployment.whyPlain,
      // Giving up memory prepares the serving plan again, groups and all.
      deployment.whyPlain && rings.some(({ pending, current }) => hasGroups(pending ?? current)),
      rings.some(({ current }) => this.mayLengthen(current)),
      isStuck && this.isOnProbation,
      isStuck && others.toSorted((a, b) => a.id - b.id).map(heldBy),
      deployment.adapters.leftOut.length > 0 && sum(others.map((other) => heldBytes(other.replicas.reservations))),
    ]);
  }

  /** Whether an idle plan has room for a context that is so much longer as to be worth a reload. */
  private mayLengthen(plan: Arrangement | undefined): boolean {
    const { usage, requirements } = this.deployment;
    const { longer, kvTokens } = requirements;
    if (!plan || !longer || usage.isWanted || longer.mostTokens < WORTH_LENGTHENING * plan.contextTokens) return false;
    const contextTokens = Math.floor(WORTH_LENGTHENING * plan.contextTokens);
    const wanted = { ...plan, contextTokens, kvTokens: kvTokens ?? contextTokens };
    return this.freeMemory().hasRoomFor(this.planner.holdingsOf(wanted));
  }

  private reasonToWait(): string | undefined {
    const { roster, quorum, clock, everLive } = this.fleet;
    const { isLive, rings, reasons } = this.deployment;
    if (this.deployment.lacksTarget) return NO_TARGET;
    const lostNodes = rings.some(({ outages }) => outages.last?.cause === "lost");
    if (!isLive && lostNodes && clock.sincePauseMs() < REJOIN_AFTER_PAUSE_MS) return "its nodes are joining again";
    if (roster.members.length === 0) return everLive || reasons.lastFault ? "no node is left" : NO_NODE_YET;
    const gathering = roster.members.filter((member) => roster.awaitsSiblings(member)).length;
    if (everLive ? gathering === roster.members.length : gathering > 0) return "a node's other devices are joining";
    return everLive ? undefined : quorum.reasonToWait(roster.members, clock.nowMs());
  }

  /**
   * A model that a fault has brought down is placed at once, by what is known. The first plan also waits for the other
   * models' measurements, which need the memory and the cores that it would take.
   */
  private get awaitsMeasurements(): boolean {
    const { deployment, others, fleet } = this;
    if (!deployment.isLive && deployment.reasons.hasServed) return false;
    return [deployment, ...(fleet.everLive ? [] : others)].some(({ eligibility }) => eligibility.awaitsMeasurements);
  }

  /** Whether a node has failed the model lately. The model may be broken, and must not evict others at every try. */
  private get isOnProbation(): boolean {
    return this.fleet.roster.members.some((member) => this.deployment.eligibility.suspensions.probationOf(member));
  }

  private isTrusted(member: Member): boolean {
    return !this.fleet.everLive || this.deployment.replicas.uses(member);
  }

  private freeMemory(): Ledger {
    return this.fleet.memory.take(this.others.flatMap(({ replicas }) => replicas.reservations));
  }

  private nodesOf(plan: Arrangement | undefined): Eligible[] {
    return this.nodes.filter(({ member }) => uses(plan, member));
  }

  private decide(): void {
    const { deployment, others, nodes, fleet, isOnProbation } = this;
    const rings = deployment.rings.toSorted((a, b) => this.worthKeeping(b) - this.worthKeeping(a));
    const previous = this.previousOf(rings);
    const residents = others.map((model) => ({
      model,
      holdings: model.replicas.reservations,
      busy: model.isBusy,
      pinned: model.options.pinned,
    }));
    const situation: Omit<Situation, "planner" | "leastBytes"> = {
      nodes,
      previous,
      residents,
      replicas: deployment.options.replicas,
      isTrusted: ({ member }) => this.isTrusted(member),
      total: fleet.memory,
      mayDisplace: deployment.mayDisplace,
      isPromising: ({ failed }) => !isOnProbation || (deployment.usage.everServed && !failed),
      unplaced: residents
        .filter(({ holdings, model }) => holdings.length === 0 && !model.isExpired && !model.options.target?.isExpired)
        .map(({ model }) => ({ bytes: leastBytesOf(model), shares: growsContext(model) || !growsContext(deployment) })),
    };
    const decision = decideWithAdapters(deployment, () => {
      const whole = { ...situation, planner: this.planner, leastBytes: leastBytesOf(deployment) };
      return this.decideOnReturn(whole) ?? decide(whole);
    });
    if (decision.type === "place") this.moveTo(rings, decision.proposals, decision.ledger, previous.fixed > 0);
    else if (decision.type === "unfit") this.reportUnfit(decision.shortfall.reason, decision.shortfall.missingBytes);
    else if (deployment.isLive) this.wait("");
    else deployment.swapOut("other models have the memory");
  }

  /** A model that was swapped out takes turns with others rather than come back with less than half of its context. */
  private decideOnReturn(situation: Situation): Decision | undefined {
    const { reasons, requirements: full, whyPlain, replicas } = this.deployment;
    const { contextTokens = 0 } = replicas;
    const requirements = withHalfContext(full, contextTokens);
    if (reasons.hasServed || requirements === full) return undefined;
    const decision = decide({
      ...situation,
      planner: new Planner(withoutGroups(requirements, whyPlain), contextTokens),
    });
    return decision.type === "unfit" ? undefined : decision;
  }

  /** While a replica is down the others carry its streams, so they are not moved, and its nodes are kept for it. */
  private previousOf(rings: readonly Ring[]): Previous<Eligible> {
    const taken = new Set<Eligible>();
    const teams = rings.map(({ current, latest }) => {
      const team = this.nodesOf(current ?? latest).filter((node) => !taken.has(node));
      for (const node of team) taken.add(node);
      return team;
    });
    const intact = rings.filter((ring) => this.worthKeeping(ring) === INTACT);
    const isOneDown = rings.some((ring) => ring.latest && !intact.includes(ring));
    return { teams, fixed: isOneDown ? intact.length : 0 };
  }

  /** A ring that can go on as it is comes first, then one that serves for now, then the one with the most nodes left. */
  private worthKeeping({ current, latest }: Ring): number {
    const shareLeft = (plan: Arrangement): number => this.nodesOf(plan).length / plan.stages.length;
    if (current) return INTACT - 1 + shareLeft(current);
    return latest ? shareLeft(latest) : 0;
  }

  private moveTo(rings: readonly Ring[], proposals: readonly Proposal[], ledger: Ledger, awaitsReturn: boolean): void {
    const { deployment, nodes, planner } = this;
    const { replicas, reasons, requirements } = deployment;
    const equivalents = proposals.map((proposal, index) => this.equivalentOf(proposal, rings[index]));
    // A plan that is kept keeps its KV pool, which may be larger than the proposal's and leave a new replica no room.
    const kept = proposals.flatMap((proposal, index) => planner.holdingsOf(equivalents[index] ?? proposal));
    const mayKeep = equivalents.every((each, index) => each && rings[index].plan) || ledger.hasRoomFor(kept);
    const speeds = speedsOf(nodes);
    for (const [index, ring] of rings.entries()) {
      const proposal = proposals.at(index);
      if (!proposal) {
        ring.stop("too few nodes are left for this replica");
        if (!awaitsReturn) ring.latest = undefined;
      } else if (!mayKeep) replicas.prepare(ring, proposal);
      else if (!equivalents[index] || !ring.plan) replicas.prepare(ring, equivalents[index] ?? proposal);
      else if (equivalents[index] === ring.current) ring.cancelPending();
      ring.whyPlain = proposal?.grouping?.whyPlain;
      ring.speed = sum(nodes.map(({ member }, at) => (uses(proposal, member) ? speeds[at] : 0))) || ring.speed;
    }
    const candidates = nodes.flatMap((node) => (node.reserveFor ? [] : { ...node, memory: ledger.left(node.memory) }));
    const advise = (): string | undefined => replicaAdvice(candidates, requirements, proposals.length);
    reasons.notePlaced(planner.explainStandbys(nodes, proposals), advise);
  }

  /** The ring's own plan, if that is as good as the proposal. A squeezed KV pool regrows only while no request runs. */
  private equivalentOf(proposal: Proposal, { current, pending, latest }: Ring): Arrangement | undefined {
    const { adapters, reasons } = this.deployment;
    const matches = (plan?: Plan): boolean => !!plan && sameStages(plan, proposal) && adapters.match(plan);
    if (matches(pending)) return pending;
    if (!current && !pending && latest && reasons.hasServed && adapters.match(latest)) {
      // After a fault the nodes still have their layers, and keep them only if the KV pool is the same too.
      const isSame = sameProcesses(latest, proposal) && !latest.squeezed && !proposal.squeezed;
      return isSame ? { ...proposal, kvTokens: latest.kvTokens, contextTokens: latest.contextTokens } : undefined;
    }
    const regrows =
      current?.squeezed && !this.deployment.usage.isWanted && proposal.kvTokens > current.pages * current.pageTokens;
    const lengthens = current && proposal.contextTokens > current.contextTokens && this.mayLengthen(current);
    return matches(current) && !regrows && !lengthens ? current : undefined;
  }

  private reportUnfit(shortfall: string, missingBytes: number): void {
    const { deployment, fleet, others } = this;
    const { eligibility } = deployment;
    const problems = new Set(
      fleet.roster.members.flatMap(
        (member) => eligibility.problemOf(member) ?? eligibility.suspensions.probationOf(member) ?? [],
      ),
    );
    const pinned = others.filter(({ options, replicas }) => options.pinned && replicas.reservations.length > 0);
    const pins = pinned.map(({ name }) => `${name} is pinned, so it keeps its memory`);
    const reason = [shortfall, ...problems, ...pins].join("; ");
    this.wait(reason, missingBytes);
    const allCame =
      fleet.everLive || countNodes(fleet.roster.members) >= fleet.quorum.minNodes || deployment.usage.isWanted;
    if (!deployment.isLive && allCame) deployment.emit("unfit", reason);
  }

  /** Plans that serve or are on their way go on, since the figures may well confirm them. */
  private waitForMeasurements(): void {
    const { isLive, status, reasons } = this.deployment;
    if (!isLive && status.state !== "swapped") reasons.noteMeasuring();
  }

  /** A replica that still serves goes on. */
  private wait(reason: string, missingBytes = 0): void {
    const { rings, isLive, reasons, replicas } = this.deployment;
    for (const ring of rings) ring.cancelPending();
    if (!reasons.hasServed) replicas.releaseUnused();
    if (!isLive) reasons.noteWait(reason, missingBytes);
  }
}
