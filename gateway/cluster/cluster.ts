// Turns a changing set of nodes into one working pipeline after another. A plan is first prepared, which puts
// layers on disk and checks links while the old plan still serves, and then activated, which ends the old epoch.

import { EventEmitter } from "node:events";
import type { Step, StepResult, StepSequence } from "../../shared/generated/node_service.js";
import { type Failure, Failure_Kind, type JoinRequest, type MemoryPool } from "../../shared/generated/ring_service.js";
import { formatLayers } from "../../shared/model/layers.js";
import { nodeLabel } from "../../shared/node-label.js";
import { formatAddress } from "../../shared/wire/address.js";
import type { Link, StepFrame } from "../../shared/wire/link.js";
import { describeBrokenLink } from "../../shared/wire/link-check.js";
import type { CancelTimer, Clock } from "../clock.js";
import type { Member } from "../ring/member.js";
import { type FirstSign, type Outage, OutageLog } from "../ring/outage.js";
import type { Demand } from "../ring/placement.js";
import { assignmentOf, type Choice, type Plan, planOf, sameStages, uses } from "../ring/plan.js";
import { Planner } from "./planner.js";
import { Prefetcher } from "./prefetcher.js";
import { Quorum } from "./quorum.js";
import { Reasons, type RingStatus } from "./reasons.js";
import { Roster } from "./roster.js";

/** After the gateway's own pause nodes get this long to return, or the first one back would load every layer. */
const REJOIN_AFTER_PAUSE_MS = 5000;

interface RingEvents {
  live: [plan: Plan];
  /** The epoch has ended, and with it every step in flight and every page's contents. */
  down: [outage: Outage];
  result: [result: StepResult];
  /** A node could not load its layers. */
  unloadable: [id: string, reason: string];
  unfit: [reason: string];
  /** For people: something went wrong, or merely happened. */
  fault: [message: string];
  notice: [message: string];
}

export interface CoordinatorOptions {
  readonly demand: Demand;
  /** Holds back the first plan only. */
  readonly minNodes: number;
  /** How long it does so after the last new node joined. */
  readonly minNodesTimeoutMs?: number;
  /** Must differ from every epoch of an earlier gateway. */
  readonly firstEpoch: number;
  readonly clock: Clock;
}

export class Coordinator extends EventEmitter<RingEvents> {
  private readonly roster: Roster;
  private readonly quorum: Quorum;
  private readonly planner: Planner;
  private readonly prefetcher: Prefetcher;
  private readonly reasons: Reasons;
  private current: { plan: Plan; link: Link<StepFrame>; sent: number; returned: number } | undefined;
  private pending: { plan: Plan; activating: boolean; awaited: Set<Member> } | undefined;
  private readonly outages = new OutageLog();
  private nextEpoch: number;
  private everLive = false;
  private busy = false;
  private closed = false;
  private cancelReview: CancelTimer | undefined;

  constructor(private readonly options: CoordinatorOptions) {
    super();
    const { demand, clock, minNodes, minNodesTimeoutMs = 60_000 } = options;
    this.roster = new Roster(clock);
    this.quorum = new Quorum(minNodes, minNodesTimeoutMs);
    this.planner = new Planner(demand, this.roster, this.quorum.required);
    this.prefetcher = new Prefetcher(this.planner, clock);
    this.reasons = new Reasons(this.roster, this.planner, (notice) => this.emit("notice", notice));
    this.nextEpoch = options.firstEpoch;
    this.reviewSoon();
  }

  get members(): readonly Member[] {
    return this.roster.members;
  }

  /** The plan that is serving or, failing that, the one on its way. */
  get plan(): Plan | undefined {
    return this.current?.plan ?? this.pending?.plan;
  }

  get status(): RingStatus {
    if (this.current) return { state: "ready", reason: "", missingBytes: 0 };
    return this.pending ? this.reasons.loading(this.everLive) : this.reasons.waiting();
  }

  problemOf(member: Member): string | undefined {
    const standsBy = this.plan !== undefined && !this.isInUse(member);
    return this.reasons.problemOf(member, standsBy, this.options.clock.nowMs());
  }

  memoryOf(member: Member): readonly MemoryPool[] {
    return this.planner.memoryOf(member, this.options.clock.nowMs());
  }

  /** Names nodes that the first plan waits for, and that get layers whatever their speed. */
  insistOn(ids: readonly string[]): void {
    for (const id of ids) this.quorum.required.add(id);
  }

  join(member: Member): void {
    this.roster.add(member, this.options.clock.nowMs(), this.current !== undefined);
    this.quorum.noteJoin(this.members.length, this.options.clock.nowMs());
    this.outages.noteReturn(member.instance);
    this.emit("notice", `${nodeLabel(member.id)} joined from ${formatAddress(member.address)}`);
    this.reviewSoon();
  }

  lose(member: Member, how: string): void {
    if (!this.roster.has(member) || this.closed) return;
    const left = this.roster.isLeaving(member);
    const what = left ? "left" : `${how}${this.roster.isAfterPause ? " after the gateway itself was paused" : ""}`;
    const reason = `${nodeLabel(member.id)} (${formatAddress(member.address)}) ${what}`;
    this.prefetcher.stop();
    this.roster.remove(member, this.options.clock.nowMs());
    // A broken link is often noticed first; the loss is the better explanation.
    if (!this.current) this.reasons.lastFault = reason;
    this.drop(member, "link", reason, left ? "notice" : "fault");
    if (!left) this.outages.last?.noteLoss(member.instance, reason, this.options.clock.nowMs());
  }

  receive(member: Member, message: JoinRequest["message"]): void {
    if (!this.roster.has(member) || this.closed) return;
    if (message?.$case === "prepared") this.acknowledge(member, message.value, false);
    else if (message?.$case === "activated") this.acknowledge(member, message.value, true);
    else if (message?.$case === "failed") this.onFailure(member, message.value);
    else if (message?.$case === "leave") {
      this.roster.markLeaving(member);
      this.reviewSoon();
    }
  }

  noteRoundTrip(member: Member, ms: number): void {
    if (this.planner.distances.record(member, ms, this.members)) this.reviewSoon();
  }

  /** Returns the step as it was numbered. */
  send(sequences: StepSequence[]): Step {
    const { current } = this;
    if (!current) throw new Error("no plan is live");
    const step = { epoch: current.plan.epoch, number: current.sent++, sequences };
    current.link.send({ step });
    return step;
  }

  receiveResult(result: StepResult): void {
    const { current } = this;
    if (result.epoch !== current?.plan.epoch) return;
    if (result.number === current.returned && current.returned < current.sent) {
      current.returned++;
      this.emit("result", result);
    } else this.reject(`it returned step ${result.number} in place of ${current.returned}`);
  }

  /** Ends the epoch because of what its last node returned. */
  reject(problem: string): void {
    const last = this.current?.plan.stages.at(-1)?.node;
    if (last) this.bench(last, `${nodeLabel(last.id)} failed: ${problem}`);
  }

  /** Releasing a leaving node that nothing can replace, and regrowing the KV pool, wait until no request runs. */
  setBusy(busy: boolean): void {
    const becameIdle = this.busy && !busy;
    this.busy = busy;
    if (!becameIdle) return;
    if (this.current?.plan.squeezed || this.members.some((member) => this.roster.isLeaving(member))) this.reviewSoon();
  }

  close(): void {
    this.closed = true;
    this.cancelReview?.();
    this.prefetcher.stop();
    this.current?.link.close();
  }

  private isInUse(member: Member): boolean {
    return uses(this.current?.plan, member) || uses(this.pending?.plan, member);
  }

  private bench(member: Member, reason: string): void {
    this.roster.bench(member, reason, this.options.clock.nowMs());
    this.drop(member, "step", reason);
  }

  private drop(member: Member, cause: FirstSign, reason: string, kind: "fault" | "notice" = "fault"): void {
    this.emit(kind, reason);
    if (uses(this.pending?.plan, member)) this.pending = undefined;
    if (uses(this.current?.plan, member)) this.endEpoch(cause, reason);
    this.reviewSoon();
  }

  private endEpoch(cause: FirstSign, reason: string): void {
    if (!this.current) return;
    const outage = this.outages.begin(this.current.plan, cause, reason, this.options.clock.nowMs());
    this.current.link.close();
    this.current = undefined;
    this.reasons.lastFault = outage.fault ? reason : "";
    this.emit("down", outage);
  }

  private onFailure(member: Member, { epoch, kind, reason }: Failure): void {
    const plan = [this.current?.plan, this.pending?.plan].find((candidate) => candidate?.epoch === epoch);
    const index = plan?.stages.findIndex(({ node }) => node === member) ?? -1;
    const failedStep = `${nodeLabel(member.id)} failed a step: ${reason}`;
    if (kind === Failure_Kind.STEP) this.outages.of(epoch)?.noteFailure("step", failedStep);
    if (kind === Failure_Kind.MEMORY) this.outages.of(epoch)?.noteFailure("memory", failedStep);
    if (!plan || index < 0) return;
    if (kind === Failure_Kind.LINK) this.onBrokenLink(plan, member, plan.stages[index + 1]?.node, reason);
    else if (kind === Failure_Kind.STEP) this.bench(member, failedStep);
    else if (kind === Failure_Kind.MEMORY) {
      const { effect } = this.planner.limits.impose(plan, plan.stages[index], this.options.clock.nowMs());
      this.drop(member, "memory", `${nodeLabel(member.id)} ran out of memory, so ${effect}: ${reason}`);
    } else {
      const problem = `${nodeLabel(member.id)} cannot load layers ${formatLayers(plan.stages[index].layers)}: ${reason}`;
      this.emit("unloadable", member.id, problem);
      this.bench(member, problem);
    }
  }

  /** An end that is undefined is the gateway. */
  private onBrokenLink(plan: Plan, from: Member | undefined, to: Member | undefined, why: string): void {
    const [source, target] = [from, to].map((end) => (end ? nodeLabel(end.id) : "the gateway"));
    if (plan === this.current?.plan) {
      // No one is blamed yet: the next plan's link checks tell a lost node from a lost connection.
      const reason = `the link from ${source} to ${target} broke (${why})`;
      this.emit("fault", reason);
      this.endEpoch("link", reason);
    } else {
      this.pending = undefined;
      if (from && to) {
        const reason = describeBrokenLink(source, target, formatAddress(to.address), why);
        this.roster.breakLink(from, to, reason, this.options.clock.nowMs());
        this.emit("fault", reason);
      } else if (from) this.bench(from, `${source} cannot send results to the gateway: ${why}`);
    }
    this.reviewSoon();
  }

  private acknowledge(member: Member, epoch: number, activated: boolean): void {
    const { pending } = this;
    if (pending?.plan.epoch !== epoch || pending.activating !== activated) return;
    pending.awaited.delete(member);
    if (pending.awaited.size > 0) return;
    if (activated) this.goLive(pending.plan);
    else this.activate(pending.plan);
  }

  private prepare(choice: Choice): void {
    const plan = planOf(this.nextEpoch++, choice);
    const { stages } = plan;
    this.prefetcher.stop();
    this.pending = { plan, activating: false, awaited: new Set(stages.map(({ node }) => node)) };
    for (const [index, { node }] of stages.entries()) node.send({ $case: "prepare", value: assignmentOf(plan, index) });
  }

  private activate(plan: Plan): void {
    this.pending = { plan, activating: true, awaited: new Set(plan.stages.map(({ node }) => node)) };
    this.endEpoch("planned", "the ring is moving to a new plan");
    for (const member of this.members) {
      member.send(uses(plan, member) ? { $case: "activate", value: plan.epoch } : { $case: "release", value: {} });
    }
  }

  private goLive(plan: Plan): void {
    const first = plan.stages[0].node;
    const link = first.openLink((why) => this.onBrokenLink(plan, undefined, first, why));
    this.current = { plan, link, sent: 0, returned: 0 };
    this.pending = undefined;
    this.everLive = true;
    this.emit("live", plan);
    this.reviewSoon();
  }

  private reviewSoon(delayMs = 0): void {
    this.cancelReview?.();
    if (!this.closed && delayMs < Infinity) this.cancelReview = this.options.clock.after(delayMs, () => this.review());
  }

  /** Compares the best plan with the present one, and starts to move if they differ. */
  private review(): void {
    const { clock } = this.options;
    const nowMs = clock.nowMs();
    const changes = [this.roster, this.quorum, this.planner.limits].map((part) => part.nextChangeMs(nowMs));
    this.reviewSoon(Math.min(...changes) - nowMs);
    if (this.pending?.activating) return;

    const rejoinMs = REJOIN_AFTER_PAUSE_MS - clock.sincePauseMs();
    const absent = this.everLive ? undefined : this.quorum.reasonToWait(this.members, nowMs);
    if (!this.current && rejoinMs > 0 && this.outages.last?.cause === "lost") {
      this.wait("its nodes are joining again");
      this.reviewSoon(rejoinMs);
    } else if (this.members.length === 0) this.wait(this.reasons.noNodes(this.everLive));
    else if (absent) this.wait(absent);
    else this.replan(nowMs);

    for (const member of this.members.filter((candidate) => this.roster.isLeaving(candidate))) {
      const needed = uses(this.current?.plan, member);
      if (needed && (this.busy || this.pending)) continue;
      if (needed) this.endEpoch("planned", `${nodeLabel(member.id)} left`);
      member.send({ $case: "release", value: {} });
    }
  }

  private replan(nowMs: number): void {
    const { planner, roster, current } = this;
    const usable = roster.usable(nowMs, (member) => this.isInUse(member));
    const best = planner.chooseSteadily(usable, (member) => !this.everLive || this.isInUse(member), nowMs);
    if (!best) {
      const { reason, missingBytes } = planner.shortfall(usable, nowMs);
      const problems = new Set(this.members.flatMap((member) => roster.problemOf(member, nowMs) ?? []));
      this.wait([reason, ...problems].join("; "), missingBytes);
      if (usable.length >= this.options.minNodes) this.emit("unfit", reason);
      return;
    }

    this.reasons.noteChoice(usable, best, nowMs);
    const regrows =
      current?.plan.squeezed && !this.busy && best.kvTokens > current.plan.pages * current.plan.pageTokens;
    if (current && sameStages(current.plan, best.stages) && !regrows) {
      this.pending = undefined;
      this.prefetcher.start(current.plan, usable);
    } else if (!sameStages(this.pending?.plan, best.stages)) this.prepare(best);
  }

  private wait(reason: string, missingBytes = 0): void {
    this.pending = undefined;
    this.reasons.noteWait(reason, missingBytes, this.current !== undefined);
  }
}
