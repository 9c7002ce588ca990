// One model on the cluster: its replicas, how much it is wanted, and its state as outsiders see it.
import { EventEmitter } from "node:events";
import {
  type Adapter,
  Failure_Kind,
  type Introduction,
  type JoinRequest,
} from "../../shared/generated/ring_service.js";
import { sum } from "../../shared/sum.js";
import type { Member } from "../ring/member.js";
import { hasAdapter, type Plan } from "../ring/plan.js";
import type { Holder, Requirements } from "../ring/requirements.js";
import type { Mishap, Ring } from "../ring/ring.js";
import { mostReplicas, type Replicas } from "./allocate.js";
import { blame } from "./blame.js";
import { CarriedAdapters, type RequirementsWith } from "./carried-adapters.js";
import { Eligibility } from "./eligibility.js";
import type { Fleet } from "./fleet.js";
import { type ModelStatus, NO_NODE_YET, READY, Reasons } from "./reasons.js";
import { ReplicaSet } from "./replica-set.js";
import { Usage } from "./usage.js";

export interface DeploymentOptions {
  /** Of the model alone, without adapters. */
  readonly requirements: Requirements;
  readonly replicas: Replicas;
  /** It is never swapped out. */
  readonly pinned: boolean;
  /** Set on a draft model, which is in memory only while this one is. */
  readonly target?: Deployment;
  readonly introduction: Omit<Introduction, "model">;
  /** Why a device can hold no layer of the model, however much memory it has. */
  readonly obstacleOn: (holder: Holder) => string | undefined;
}

export interface Download {
  readonly doneBytes: number;
  readonly totalBytes: number;
}

interface DeploymentEvents {
  /** One of its replicas serves. */
  live: [plan: Plan];
  /** A node could not load its layers. */
  unloadable: [nodeId: string, reason: string];
  unfit: [reason: string];
  /** The nodes have room for the model, but not for all its adapters. */
  crowded: [];
  swapped: [];
  /** It starts requests again, after holding them back for another model. */
  resumed: [];
  /** Its status or download has changed. */
  change: [];
  /** Something has happened that the cluster must act on. */
  unsettled: [];
  /** For people: something went wrong, or merely happened. */
  fault: [message: string];
  notice: [message: string];
}

export class Deployment extends EventEmitter<DeploymentEvents> {
  readonly name: string;
  readonly eligibility: Eligibility;
  readonly replicas: ReplicaSet;
  readonly usage: Usage;
  readonly reasons = new Reasons((notice) => this.emit("notice", notice));
  readonly downloads = new Map<Member, Download>();
  readonly adapters: CarriedAdapters;
  /** The circumstances in which it was last placed. Undefined when it must be placed again whatever they are. */
  placedFor: string | undefined;
  /** Set while its plan is prepared: the models that have the memory. */
  blockedBy: readonly string[] | undefined;
  private published = "";
  private trainingRuns = 0;

  /** `id` is the number by which nodes know the model; the first is 1. */
  constructor(
    readonly id: number,
    private readonly fleet: Fleet,
    readonly options: DeploymentOptions,
  ) {
    super();
    // Each adapter listens too.
    this.setMaxListeners(0);
    const { requirements, introduction, obstacleOn, replicas } = options;
    this.name = introduction.servedName;
    this.usage = new Usage(fleet.clock);
    this.eligibility = new Eligibility(fleet, { model: id, requirements, obstacleOn, honoursPins: id === 1 });
    this.adapters = new CarriedAdapters(requirements);
    this.replicas = new ReplicaSet(
      fleet,
      this.adapters,
      { ...introduction, model: id },
      mostReplicas(replicas),
      options.pinned,
    );
    if (!fleet.everLive) this.reasons.noteWait(NO_NODE_YET);
    for (const ring of this.rings) {
      ring.on("prepared", () => this.emit("unsettled"));
      ring.on("live", (plan) => this.onLive(plan));
      ring.on("down", (outage) => (this.reasons.lastFault = outage.fault ? outage.reason : ""));
      ring.on("mishap", (mishap) => this.onMishap(ring, mishap));
    }
  }

  get rings(): readonly Ring[] {
    return this.replicas.rings;
  }

  /** What its next plans ask of the nodes, with the adapters that they carry. */
  get requirements(): Requirements {
    return this.adapters.requirements;
  }

  get isLive(): boolean {
    return this.rings.some((ring) => ring.isLive);
  }

  /** Whether some replica is live and, if one is named, has this adapter. */
  serves(adapter: string | undefined): boolean {
    return this.rings.some(({ current }) => hasAdapter(current, adapter));
  }

  /** Moves the model to plans with these adapters, or with as many of them as fit. */
  setAdapters(adapters: readonly Adapter[], requirementsWith: RequirementsWith): void {
    this.adapters.set(adapters, requirementsWith);
    this.placedFor = undefined;
    this.emit("unsettled");
  }

  /** Why it can have no tensor-parallel groups just now, if it is to have any. */
  get whyPlain(): string | undefined {
    if (!this.eligibility.mayFormGroups) return undefined;
    if (this.trainingRuns > 0) return "it is being trained, which a group cannot do";
    return this.adapters.all.length > 0 ? "it has adapters, which a group cannot apply" : undefined;
  }

  get status(): ModelStatus {
    if (this.isLive) return READY;
    if (!this.replicas.hasPending) return this.reasons.unplaced();
    if (!this.blockedBy) return this.reasons.loading();
    return {
      state: "swapped",
      reason: `it is waiting for memory that ${this.blockedBy.join(" and ")} must give up`,
      missingBytes: 0,
    };
  }

  /** Whether a request should wait for it to load. Until some model has served, only a swapped one is waited for. */
  get isComing(): boolean {
    const { state } = this.status;
    return state === "swapped" || (state === "loading" && this.fleet.everLive);
  }

  /** A busy model gives up no memory. One that is waiting or swapped never counts, or two could wait for each other. */
  get isBusy(): boolean {
    const { running, trainingSteps, isWanted, yielding } = this.usage;
    return (
      (running || trainingSteps > 0 || (isWanted && !yielding)) && !["waiting", "swapped"].includes(this.status.state)
    );
  }

  /** Whether it may take memory from other models: it is needed, and has no replica that can go on as it is. */
  get mayDisplace(): boolean {
    const stays = ({ current }: Ring): boolean =>
      current?.stages.every(({ node }) => !this.fleet.roster.isLeaving(node)) ?? false;
    return (this.usage.isWanted || this.options.pinned) && !this.rings.some(stays);
  }

  /** The longest sequence that it takes. Before its first plan, that is the most that it may come to. */
  get contextTokens(): number {
    const { contextTokens, longer } = this.requirements;
    return this.replicas.contextTokens ?? longer?.mostTokens ?? contextTokens;
  }

  /** How much longer it stays in memory if nothing else needs that. */
  get keptForMs(): number {
    return this.options.pinned ? Infinity : this.usage.keptUntilMs - this.fleet.clock.nowMs();
  }

  get isExpired(): boolean {
    return this.keptForMs <= 0 && !this.usage.isWanted;
  }

  /** For a draft model: whether its target is neither in memory nor on its way there. */
  get lacksTarget(): boolean {
    const { target } = this.options;
    return target !== undefined && (target.status.state === "swapped" || !target.rings.some(({ plan }) => plan));
  }

  /** Applies a client's keep_alive. It is ignored while other requests want the model. */
  keepFor(timeMs: number): void {
    if (this.usage.isWanted) return;
    this.usage.keptUntilMs = this.fleet.clock.nowMs() + timeMs;
    this.emit("unsettled");
  }

  get advice(): string | undefined {
    return this.isLive ? this.reasons.advice() : undefined;
  }

  /** Over every node that is fetching layers for a plan on its way. */
  get download(): Download | undefined {
    const all = [...this.downloads.values()];
    if (all.length === 0) return undefined;
    return { doneBytes: sum(all.map((each) => each.doneBytes)), totalBytes: sum(all.map((each) => each.totalBytes)) };
  }

  /** Counts as a waiting request, until the function that it returns is called. */
  claim(): () => void {
    this.usage.addClaim();
    if (!this.rings.some((ring) => ring.plan)) this.placedFor = undefined;
    this.emit("unsettled");
    let held = true;
    return () => {
      if (held) this.usage.removeClaim();
      held = false;
      this.emit("unsettled");
    };
  }

  /** As `claim`, and keeps the model on plain stages. */
  claimForTraining(): () => void {
    this.trainingRuns++;
    const release = this.claim();
    return () => {
      this.trainingRuns--;
      release();
    };
  }

  setRunning(running: boolean): void {
    if (running === this.usage.running) return;
    this.usage.running = running;
    this.emit("unsettled");
  }

  /** Keeps the model in memory until the step has ended. */
  async runTrainingStep<T>(step: () => Promise<T>): Promise<T> {
    this.usage.trainingSteps++;
    try {
      return await step();
    } finally {
      this.usage.trainingSteps--;
      this.emit("unsettled");
    }
  }

  setYielding(yielding: boolean): void {
    if (yielding === this.usage.yielding) return;
    this.usage.yielding = yielding;
    // Yielding needs a review: a model that is claimed but runs nothing, as between training steps, stops being busy.
    this.emit(yielding ? "unsettled" : "resumed");
  }

  /** Why a member has none of its layers, or is given less than it offered. */
  problemOf(member: Member): string | undefined {
    const { eligibility, reasons } = this;
    const limit = eligibility.limitOf(member);
    const problem = eligibility.problemOf(member) ?? (limit && `it ran out of memory, so ${limit.effect}`);
    const standsBy = this.rings.some((ring) => ring.plan) && !this.replicas.uses(member);
    return problem ?? (standsBy ? (reasons.standbyOf(member) ?? eligibility.probationOf(member)) : undefined);
  }

  /** Ignores messages about other models. */
  receive(member: Member, message: JoinRequest["message"]): void {
    if (message?.$case === "progress" && message.value.model === this.id && this.replicas.hasPending) {
      this.downloads.set(member, message.value);
      this.emit("change");
    }
    for (const ring of this.rings) {
      if (message?.$case === "prepared") ring.acknowledge(member, message.value, "preparing");
      else if (message?.$case === "activated") ring.acknowledge(member, message.value, "activating");
      else if (message?.$case === "failed") ring.receiveFailure(member, message.value);
    }
  }

  lose(member: Member, reason: string, isFault: boolean): void {
    // A broken link is often noticed first; the loss is the better explanation.
    if (!this.isLive && this.status.state !== "swapped") this.reasons.lastFault = reason;
    // The same process may be back before the next review, when nothing would seem to have changed.
    if (this.replicas.uses(member)) this.placedFor = undefined;
    this.replicas.forgetMember(member);
    this.eligibility.suspensions.forget(member);
    this.downloads.delete(member);
    for (const ring of this.rings) {
      ring.drop(member, "link", reason);
      if (isFault) ring.outages.last?.noteLoss(member.instance, reason, this.fleet.clock.nowMs());
    }
  }

  swapOut(why: string): void {
    const wasSwapped = this.status.state === "swapped" && !this.blockedBy;
    this.replicas.stop(why);
    if (wasSwapped) return;
    this.usage.noteSwappedOut();
    this.reasons.noteSwap(why);
    this.emit("swapped");
  }

  /** Emits `change` if the status differs from the last time. */
  publish(): void {
    if (!this.replicas.hasPending) this.downloads.clear();
    const summary = JSON.stringify([
      this.status,
      this.adapters.leftOut.map(({ fingerprint }) => fingerprint),
      this.rings.map(({ current, pending }) => [current?.epoch, pending?.epoch]),
    ]);
    if (summary === this.published) return;
    this.published = summary;
    this.emit("change");
  }

  private onLive(plan: Plan): void {
    this.fleet.everLive ||= !this.options.target;
    this.reasons.noteLive();
    this.usage.noteLive();
    this.publish();
    this.emit("live", plan);
    this.emit("unsettled");
  }

  private onMishap(ring: Ring, mishap: Mishap): void {
    const { message, cause, culprit } = blame(mishap, ring, this.fleet, this.eligibility);
    if (culprit && mishap.kind === Failure_Kind.LOAD) this.emit("unloadable", culprit.id, message);
    this.emit("fault", message);
    if (culprit) {
      for (const each of this.rings) each.drop(culprit, cause, message);
      this.replicas.release(culprit);
    } else if (mishap.plan === ring.current) ring.endEpoch(cause, message);
    else ring.cancelPending();
    this.placedFor = undefined;
    this.emit("unsettled");
  }
}
