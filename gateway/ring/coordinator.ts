// Turns a changing set of nodes into one working pipeline after another. A plan is first prepared, which puts
// layers on disk and checks links while the old plan still serves, and then activated, which ends the old epoch.

import { EventEmitter } from "node:events";
import type { CancelTimer, Clock } from "../../shared/clock.js";
import { formatBytes } from "../../shared/format.js";
import type { Step, StepResult, StepSequence } from "../../shared/generated/node_service.js";
import { type Failure, Failure_Kind, type JoinRequest } from "../../shared/generated/ring_service.js";
import { formatLayers } from "../../shared/model/layers.js";
import { nodeLabel } from "../../shared/node-label.js";
import { formatAddress } from "../../shared/wire/address.js";
import type { Link, StepFrame } from "../../shared/wire/link.js";
import { describeBrokenLink } from "../../shared/wire/link-check.js";
import type { Member } from "./member.js";
import { Outage, type OutageCause } from "./outage.js";
import { type Demand, type Placement, place } from "./placement.js";
import { assignmentOf, fallbackRanges, type Plan, plannedBytes, planOf, sameStages, uses } from "./plan.js";
import { Roster } from "./roster.js";

/** A node that ran out of memory is next asked for this share of what it could not hold. */
const KEPT_AFTER_OUT_OF_MEMORY = 0.8;
/** How many past outages a returning node can still explain. */
const KEPT_OUTAGES = 64;

type FirstSign = Exclude<OutageCause, "lost">;

export interface RingStatus {
  /** `loading` and `recovering` mean that a plan is on its way; `waiting`, that none can be made. */
  readonly state: "waiting" | "loading" | "ready" | "recovering";
  /** Why the ring cannot serve; empty when it can. */
  readonly reason: string;
  readonly missingBytes: number;
}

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
  private readonly roster = new Roster();
  private current: { plan: Plan; link: Link<StepFrame>; sent: number; returned: number } | undefined;
  private pending: { plan: Plan; activating: boolean; awaited: Set<Member> } | undefined;
  private readonly outages: Outage[] = [];
  private readonly required = new Set<string>();
  private nextEpoch: number;
  private everLive = false;
  private lastFault = "";
  private shortfall = { reason: "no node has joined yet", missingBytes: 0 };
  private busy = false;
  private closed = false;
  private cancelReview: CancelTimer | undefined;

  constructor(private readonly options: CoordinatorOptions) {
    super();
    this.nextEpoch = options.firstEpoch;
    this.reviewSoon();
  }

  get members(): Member[] {
    return this.roster.members;
  }

  /** The plan that is serving or, failing that, the one on its way. */
  get plan(): Plan | undefined {
    return this.current?.plan ?? this.pending?.plan;
  }

  get status(): RingStatus {
    if (this.current) return { state: "ready", reason: "", missingBytes: 0 };
    const after = (what: string): string => (this.lastFault ? `${this.lastFault}; ${what}` : what);
    if (!this.pending) return { ...this.shortfall, state: "waiting", reason: after(this.shortfall.reason) };
    return {
      state: this.everLive ? "recovering" : "loading",
      reason: after("the nodes are loading the model"),
      missingBytes: 0,
    };
  }

  problemOf(member: Member): string | undefined {
    return this.roster.problemOf(member, this.options.clock.nowMs());
  }

  /** Names nodes that the first plan waits for, and that get layers whatever their speed. */
  insistOn(ids: readonly string[]): void {
    for (const id of ids) this.required.add(id);
  }

  join(member: Member): void {
    this.roster.add(member, this.options.clock.nowMs(), this.current !== undefined);
    for (const outage of this.outages) outage.noteReturn(member.instance);
    this.emit("notice", `${nodeLabel(member.id)} joined from ${formatAddress(member.address)}`);
    this.reviewSoon();
  }

  lose(member: Member, how: string): void {
    if (!this.roster.has(member) || this.closed) return;
    const left = this.roster.isLeaving(member);
    const reason = `${nodeLabel(member.id)} (${formatAddress(member.address)}) ${left ? "left" : how}`;
    this.roster.remove(member, this.options.clock.nowMs());
    // A broken link is often noticed first; the loss is the better explanation.
    if (!this.current) this.lastFault = reason;
    this.drop(member, "link", reason, left ? "notice" : "fault");
    if (!left) this.outages.at(-1)?.noteLoss(member.instance, reason, this.options.clock.nowMs());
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

  /** A leaving node that nothing can replace is kept until no request needs it. */
  setBusy(busy: boolean): void {
    const mayRelease = this.busy && !busy && this.members.some((member) => this.roster.isLeaving(member));
    this.busy = busy;
    if (mayRelease) this.reviewSoon();
  }

  close(): void {
    this.closed = true;
    this.cancelReview?.();
    this.current?.link.close();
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
    const { epoch, stages } = this.current.plan;
    const instances = stages.map(({ node }) => node.instance);
    const outage = new Outage(cause, reason, epoch, instances, this.options.clock.nowMs());
    if (this.outages.push(outage) > KEPT_OUTAGES) this.outages.shift();
    this.current.link.close();
    this.current = undefined;
    this.lastFault = outage.fault ? reason : "";
    this.emit("down", outage);
  }

  private onFailure(member: Member, { epoch, kind, reason }: Failure): void {
    const plan = [this.current?.plan, this.pending?.plan].find((candidate) => candidate?.epoch === epoch);
    const index = plan?.stages.findIndex(({ node }) => node === member) ?? -1;
    if (kind === Failure_Kind.STEP || kind === Failure_Kind.MEMORY) {
      const ended = this.outages.find((outage) => outage.epoch === epoch);
      ended?.noteFailure(
        kind === Failure_Kind.STEP ? "step" : "memory",
        `${nodeLabel(member.id)} failed a step: ${reason}`,
      );
    }
    if (!plan || index < 0) return;
    if (kind === Failure_Kind.LINK) this.onBrokenLink(plan, member, plan.stages[index + 1]?.node, reason);
    else if (kind === Failure_Kind.STEP) this.bench(member, `${nodeLabel(member.id)} failed a step: ${reason}`);
    else if (kind === Failure_Kind.MEMORY) {
      const bytes = Math.floor(
        KEPT_AFTER_OUT_OF_MEMORY * plannedBytes(this.options.demand, plan.pages * plan.pageTokens, plan.stages[index]),
      );
      member.memory = [...member.memory.filter(({ id }) => id !== member.instance), { id: member.instance, bytes }];
      this.drop(
        member,
        "memory",
        `${nodeLabel(member.id)} ran out of memory, and will be given ${formatBytes(bytes)} at most: ${reason}`,
      );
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

  private prepare(stages: Plan["stages"], kvTokens: number): void {
    const plan = planOf(this.nextEpoch++, stages, kvTokens);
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
    const nowMs = this.options.clock.nowMs();
    this.reviewSoon(this.roster.nextChangeMs(nowMs) - nowMs);
    if (this.pending?.activating) return;
    const inUse = (member: Member): boolean => uses(this.current?.plan, member) || uses(this.pending?.plan, member);
    const usable = this.roster.usable(nowMs, inUse);
    const best = this.choose(
      usable,
      usable.filter((member) => inUse(member) || this.roster.isSettled(member, nowMs)),
    );

    if (!best.fits) {
      this.pending = undefined;
      const reason = [best.reason, ...new Set(this.members.flatMap((member) => this.problemOf(member) ?? []))].join(
        "; ",
      );
      if (!this.current && reason !== this.shortfall.reason) this.emit("notice", `waiting: ${reason}`);
      this.shortfall = { reason, missingBytes: best.missingBytes };
      if (best.missingBytes > 0 && usable.length >= this.options.minNodes) this.emit("unfit", best.reason);
    } else if (sameStages(this.current?.plan, best.stages)) {
      this.pending = undefined;
      for (const [member, ranges] of fallbackRanges(usable, best.stages, this.options.demand))
        member.send({ $case: "prefetch", value: { ranges } });
    } else if (!sameStages(this.pending?.plan, best.stages)) this.prepare(best.stages, best.kvTokens);

    for (const member of this.members.filter((candidate) => this.roster.isLeaving(candidate))) {
      const needed = uses(this.current?.plan, member);
      if (needed && (this.busy || this.pending)) continue;
      if (needed) this.endEpoch("planned", `${nodeLabel(member.id)} left`);
      member.send({ $case: "release", value: {} });
    }
  }

  private choose(usable: Member[], settled: Member[]): Placement<Member> {
    const { demand, minNodes } = this.options;
    const all = place(usable, demand);
    const joined = this.members.length;
    if (!this.everLive && joined < minNodes) {
      const reason = `${joined} of the ${minNodes} nodes asked for ${joined === 1 ? "has" : "have"} joined`;
      return all.fits ? { fits: false, missingBytes: 0, reason } : { ...all, reason: `${reason}; ${all.reason}` };
    }
    const steady = this.everLive && settled.length < usable.length ? place(settled, demand) : all;
    return steady.fits ? steady : all;
  }
}
