// The nodes that have joined, and the models that share them. Whatever happens ends in a review, which compares
// where the models are with where they should be.
import { EventEmitter } from "node:events";
import type { StepResult } from "../../shared/generated/node_service.js";
import type { Hello, JoinRequest, Measured, Report } from "../../shared/generated/ring_service.js";
import { nodeLabel } from "../../shared/node-label.js";
import { formatAddress } from "../../shared/wire/address.js";
import type { CancelTimer, Clock } from "../clock.js";
import type { Member } from "../ring/member.js";
import { uses } from "../ring/plan.js";
import { measuredFlops } from "../ring/requirements.js";
import { askForMeasurements } from "./ask-for-measurements.js";
import { Deployment, type DeploymentOptions } from "./deployment.js";
import { isAfterPause } from "./fault-record.js";
import { Fleet } from "./fleet.js";
import { Placer, REJOIN_AFTER_PAUSE_MS } from "./placer.js";
import { countNodes, Quorum } from "./quorum.js";
import { activatePrepared } from "./swapper.js";
import { byNeed } from "./usage.js";

const NO_MODEL = 0;

/** Pinned models have the best claim to memory, and draft models the worst. */
function rankOf({ options }: Deployment): number {
  return options.target ? -1 : Number(options.pinned);
}

interface ClusterEvents {
  added: [deployment: Deployment];
  report: [member: Member, report: Report];
  /** For people: something went wrong, or merely happened. */
  fault: [message: string];
  notice: [message: string];
}

export interface ClusterOptions {
  /** Holds back the first plan only. */
  readonly minNodes: number;
  /** How long it does so after the last new node joined. */
  readonly minNodesTimeoutMs: number;
  /** Must differ from every epoch of an earlier gateway. */
  readonly firstEpoch: number;
  readonly clock: Clock;
}

export class Cluster extends EventEmitter<ClusterEvents> {
  /** In the order in which they were added. */
  deployments: readonly Deployment[] = [];
  private readonly fleet: Fleet;
  private readonly cleared = new WeakSet<Member>();
  private nextModel = 1;
  private closed = false;
  private nextReview: { readonly timeMs: number; readonly cancel: CancelTimer } | undefined;

  constructor({ clock, minNodes, minNodesTimeoutMs, firstEpoch }: ClusterOptions) {
    super();
    this.fleet = new Fleet(clock, new Quorum(minNodes, minNodesTimeoutMs), firstEpoch);
  }

  get members(): readonly Member[] {
    return this.fleet.roster.members;
  }

  /** The model is placed if there is room. It takes memory from others only once it is claimed, or if it is pinned. */
  add(options: DeploymentOptions): Deployment {
    const deployment = new Deployment(this.nextModel++, this.fleet, options);
    this.deployments = [...this.deployments, deployment];
    deployment.on("unsettled", () => this.reviewSoon());
    deployment.on("notice", (message) => this.emit("notice", this.about(deployment, message)));
    deployment.on("fault", (message) => this.emit("fault", this.about(deployment, message)));
    this.emit("added", deployment);
    this.reviewSoon();
    return deployment;
  }

  remove(deployment: Deployment): void {
    if (!this.deployments.includes(deployment)) return;
    this.deployments = this.deployments.filter((other) => other !== deployment);
    if (!this.closed) deployment.replicas.remove();
    this.reviewSoon();
  }

  /** Names the model in a message, where there are several. */
  about({ name }: Deployment, message: string): string {
    return this.deployments.length > 1 ? `${name}: ${message}` : message;
  }

  /** Names nodes that the first plan waits for, and that get layers whatever their speed. */
  insistOn(ids: readonly string[]): void {
    for (const id of ids) this.fleet.quorum.required.add(id);
  }

  /** The members that one node has joined as, `member` included. */
  groupOf(member: Member): Member[] {
    return this.fleet.roster.groupOf(member);
  }

  /** Why a node can hold no layer of any model. A GPU whose machine also lends its CPU may wait for a later model. */
  refusalOf(hello: Hello): string | undefined {
    if (hello.device !== "cpu" && hello.group?.devices.includes("cpu")) return undefined;
    const refusals = this.deployments.map(({ eligibility }) => eligibility.refusalOf(hello));
    return refusals.includes(undefined) ? undefined : refusals[0];
  }

  join(member: Member): void {
    const { roster, quorum, clock } = this.fleet;
    roster.add(
      member,
      this.deployments.some(({ isLive }) => isLive),
    );
    quorum.noteJoin(countNodes(this.members), clock.nowMs());
    for (const { rings } of this.deployments) for (const ring of rings) ring.outages.noteReturn(member.instance);
    this.emit("notice", `${nodeLabel(member.id)} joined from ${formatAddress(member.address)}`);
    this.reviewSoon();
  }

  lose(member: Member, how: string): void {
    const { roster, links, measurements, clock } = this.fleet;
    if (!roster.has(member) || this.closed) return;
    const left = roster.isLeaving(member);
    const what = left ? "left" : `${how}${isAfterPause(clock) ? " after the gateway itself was paused" : ""}`;
    const reason = `${nodeLabel(member.id)} (${formatAddress(member.address)}) ${what}`;
    roster.remove(member);
    links.forget(member);
    measurements.forget(member, this.members);
    this.emit(left ? "notice" : "fault", reason);
    for (const deployment of this.deployments) deployment.lose(member, reason, !left);
    this.reviewSoon();
  }

  receive(member: Member, message: JoinRequest["message"]): void {
    const { roster, distances } = this.fleet;
    if (!roster.has(member) || this.closed) return;
    if (message?.$case === "leave") {
      roster.markLeaving(member);
      this.reviewSoon();
    } else if (message?.$case === "report") {
      const { gatewayMs } = message.value;
      if (gatewayMs !== undefined && distances.record(member, gatewayMs, this.members)) this.reviewSoon();
      this.emit("report", member, message.value);
    } else if (message?.$case === "measured") this.noteMeasured(member, message.value);
    else for (const deployment of this.deployments) deployment.receive(member, message);
  }

  receiveResult(result: StepResult): void {
    for (const { rings } of this.deployments) for (const ring of rings) ring.receiveResult(result);
  }

  close(): void {
    this.closed = true;
    this.nextReview?.cancel();
    for (const { replicas } of this.deployments) replicas.close();
  }

  private noteMeasured(member: Member, { model, times, links, machineDecodeMs }: Measured): void {
    // The model may have been unloaded since the node was asked.
    const requirements = this.deployments.find(({ id }) => id === model)?.options.requirements;
    const pace = times && { ...times, instance: member.instance, links, machineDecodeMs };
    this.fleet.measurements.record(
      member,
      model,
      pace && requirements && { flops: measuredFlops(pace, requirements), pace },
    );
    this.reviewSoon();
  }

  private reviewSoon(): void {
    this.reviewAt(-Infinity);
  }

  /** Does nothing if a review is due sooner. */
  private reviewAt(timeMs: number): void {
    const { clock } = this.fleet;
    if (this.closed || timeMs >= (this.nextReview?.timeMs ?? Infinity)) return;
    this.nextReview?.cancel();
    this.nextReview = { timeMs, cancel: clock.after(Math.max(0, timeMs - clock.nowMs()), () => this.review()) };
  }

  private review(): void {
    const { fleet } = this;
    this.nextReview = undefined;
    const inLine = this.deployments.toSorted((a, b) => rankOf(b) - rankOf(a) || byNeed(a.usage, b.usage));
    askForMeasurements(inLine, fleet);
    this.reviewAt(this.nextChangeMs());
    this.reviewAt(activatePrepared(inLine, fleet));
    const placers = inLine.map((each) => new Placer(fleet, each, inLine.filter((other) => other !== each).reverse()));
    const outdated = placers.find(({ isOutdated }) => isOutdated);
    if (outdated) {
      // Placing one model can take a tenth of a second, so the next has a turn of the event loop of its own.
      outdated.place();
      this.reviewSoon();
    } else {
      this.dismissLeavers();
      this.clearLeftovers();
      for (const { replicas, isLive } of this.deployments) if (isLive) replicas.releaseUnused();
      for (const placer of placers) placer.prefetch();
    }
    for (const deployment of this.deployments) deployment.publish();
  }

  /** When something that a review depends on next changes by time alone. */
  private nextChangeMs(): number {
    const { roster, links, measurements, quorum, clock } = this.fleet;
    const nowMs = clock.nowMs();
    const ofModels = this.deployments.flatMap(({ eligibility }) => [eligibility.suspensions, eligibility.limits]);
    const times = [roster, links, measurements, quorum, ...ofModels].flatMap(({ changesMs }) => changesMs);
    times.push(...this.deployments.map(({ usage }) => usage.keptUntilMs));
    times.push(nowMs + REJOIN_AFTER_PAUSE_MS - clock.sincePauseMs());
    return Math.min(...times.filter((timeMs) => timeMs > nowMs));
  }

  /**
   * A node that joins again keeps its layers, in case it is given the same ones. The ledger does not count them, so
   * once the plans have settled the node is told to drop any that no plan took over.
   */
  private clearLeftovers(): void {
    const { roster, everLive } = this.fleet;
    if (!everLive || this.deployments.some(({ replicas }) => replicas.hasPending)) return;
    for (const member of this.members) {
      if (this.cleared.has(member) || !roster.isSettled(member)) continue;
      this.cleared.add(member);
      member.send({ $case: "release", value: { model: NO_MODEL } });
    }
  }

  /** A leaving node stays while a model that it serves has requests, or is moving its layers elsewhere. */
  private dismissLeavers(): void {
    for (const member of this.members.filter((each) => this.fleet.roster.isLeaving(each))) {
      const served = this.deployments.filter(({ rings }) => rings.some(({ current }) => uses(current, member)));
      if (served.some(({ usage, replicas }) => usage.isWanted || replicas.hasPending)) continue;
      for (const deployment of this.deployments) {
        if (!deployment.replicas.uses(member)) continue;
        for (const ring of deployment.rings) ring.drop(member, "planned", `${nodeLabel(member.id)} left`);
        deployment.placedFor = undefined;
        this.reviewSoon();
      }
      member.send({ $case: "dismiss", value: {} });
    }
  }
}
