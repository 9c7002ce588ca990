// One replica of one model: a pipeline of nodes, through one plan after another. A plan is first prepared, which puts
// layers on disk and checks links while the old plan still serves, and then activated, which ends the old epoch.
import { EventEmitter } from "node:events";
import type { Step, StepResult, StepSequence } from "../../shared/generated/node_service.js";
import { type Failure, Failure_Kind } from "../../shared/generated/ring_service.js";
import { leads } from "../../shared/model/portion.js";
import { nodeLabel } from "../../shared/node-label.js";
import type { Link, StepFrame } from "../../shared/wire/link.js";
import type { Clock } from "../clock.js";
import type { Member } from "./member.js";
import { type FirstSign, type Outage, OutageLog } from "./outage.js";
import { assignmentOf, type Plan, uses } from "./plan.js";

/** What went wrong at one stage of a plan. Without an `index`, it was on the gateway's link to the first. */
export interface Mishap {
  readonly plan: Plan;
  readonly index?: number;
  readonly kind: Failure_Kind;
  /** The id of the group member whose link failed. */
  readonly peer?: string;
  readonly reason: string;
}

interface RingEvents {
  /** Every node is ready for the next plan, which now waits for `activate`. */
  prepared: [];
  live: [plan: Plan];
  /** The epoch has ended, and with it every step in flight and every page's contents. */
  down: [outage: Outage];
  result: [result: StepResult];
  /** The listener decides who is to blame, and ends the plan. */
  mishap: [mishap: Mishap];
}

interface Next {
  readonly plan: Plan;
  phase: "preparing" | "prepared" | "activating";
  awaited: Set<Member>;
}

export class Ring extends EventEmitter<RingEvents> {
  readonly outages = new OutageLog();
  /** How fast it is, to compare with the model's other replicas. */
  speed = 1;
  /** Why it has no tensor-parallel groups, where some were wanted. That can change while its plan stays. */
  whyPlain: string | undefined;
  /** The plan that it last tried to reach, which says where its layers are on disk. */
  latest: Plan | undefined;
  private serving: { plan: Plan; link: Link<StepFrame>; sent: number; returned: number } | undefined;
  private next: Next | undefined;

  /** `model` is the number by which nodes know the model. */
  constructor(
    private readonly model: number,
    private readonly clock: Clock,
  ) {
    super();
    // Each training run listens too.
    this.setMaxListeners(0);
  }

  get current(): Plan | undefined {
    return this.serving?.plan;
  }

  get pending(): Plan | undefined {
    return this.next?.plan;
  }

  /** How far the pending plan has got. */
  get phase(): Next["phase"] | undefined {
    return this.next?.phase;
  }

  /** The plan that is serving or, failing that, the one on its way. */
  get plan(): Plan | undefined {
    return this.current ?? this.pending;
  }

  get isLive(): boolean {
    return this.serving !== undefined;
  }

  uses(member: Member): boolean {
    return uses(this.current, member) || uses(this.pending, member);
  }

  prepare(plan: Plan): void {
    this.latest = plan;
    this.next = { plan, phase: "preparing", awaited: new Set(plan.stages.map(({ node }) => node)) };
    for (const [index, { node }] of plan.stages.entries()) {
      node.send({ $case: "prepare", value: assignmentOf(plan, index, this.model) });
    }
  }

  activate(): void {
    const { next } = this;
    if (next?.phase !== "prepared") throw new Error("no plan is prepared");
    next.phase = "activating";
    next.awaited = new Set(next.plan.stages.map(({ node }) => node));
    this.endEpoch("planned", "the ring is moving to a new plan");
    for (const node of next.awaited) node.send({ $case: "activate", value: next.plan.epoch });
  }

  cancelPending(): void {
    this.next = undefined;
    this.latest = this.current ?? this.latest;
  }

  endEpoch(cause: FirstSign, reason: string): void {
    if (!this.serving) return;
    const outage = this.outages.begin(this.serving.plan, cause, reason, this.clock.nowMs());
    this.serving.link.close();
    this.serving = undefined;
    this.emit("down", outage);
  }

  /** Ends whichever of its plans use the member. */
  drop(member: Member, cause: FirstSign, reason: string): void {
    if (uses(this.pending, member)) this.cancelPending();
    if (uses(this.current, member)) this.endEpoch(cause, reason);
  }

  /** Ends both plans, by intent. */
  stop(reason: string): void {
    this.cancelPending();
    this.endEpoch("planned", reason);
  }

  /** Returns the step as it was numbered. */
  send(sequences: StepSequence[]): Step {
    const { serving } = this;
    if (!serving) throw new Error("no plan is live");
    const step = { epoch: serving.plan.epoch, number: serving.sent++, sequences };
    serving.link.send({ step });
    return step;
  }

  /** A result of any other epoch is dropped. */
  receiveResult(result: StepResult): void {
    const { serving } = this;
    if (result.epoch !== serving?.plan.epoch) return;
    if (result.number === serving.returned && serving.returned < serving.sent) {
      serving.returned++;
      this.emit("result", result);
    } else this.reject(`it returned step ${result.number} in place of ${serving.returned}`);
  }

  /** Ends the epoch because of what its last node returned. */
  reject(reason: string): void {
    const plan = this.current;
    if (plan)
      this.emit("mishap", {
        plan,
        index: plan.stages.findLastIndex(({ slice }) => leads(slice)),
        kind: Failure_Kind.STEP,
        reason,
      });
  }

  /** A member has done what `phase` asked of it for that epoch. */
  acknowledge(member: Member, epoch: number, phase: "preparing" | "activating"): void {
    const { next } = this;
    if (next?.plan.epoch !== epoch || next.phase !== phase) return;
    next.awaited.delete(member);
    if (next.awaited.size > 0) return;
    if (phase === "activating") this.goLive(next.plan);
    else {
      next.phase = "prepared";
      this.emit("prepared");
    }
  }

  receiveFailure(member: Member, { epoch, kind, reason, peer }: Failure): void {
    const failedStep = `${nodeLabel(member.id)} failed a step: ${reason}`;
    if (kind === Failure_Kind.STEP) this.outages.of(epoch)?.noteFailure("step", failedStep);
    if (kind === Failure_Kind.MEMORY) this.outages.of(epoch)?.noteFailure("memory", failedStep);
    const plan = [this.current, this.pending].find((candidate) => candidate?.epoch === epoch);
    const index = plan?.stages.findIndex(({ node }) => node === member) ?? -1;
    if (plan && index >= 0) this.emit("mishap", { plan, index, kind, reason, peer });
  }

  /** For a gateway that is stopping. It tells no one. */
  close(): void {
    this.serving?.link.close();
  }

  private goLive(plan: Plan): void {
    const link = plan.stages[0].node.openLink((reason) => {
      if (plan === this.current) this.emit("mishap", { plan, kind: Failure_Kind.LINK, reason });
    });
    this.serving = { plan, link, sent: 0, returned: 0 };
    this.next = undefined;
    this.emit("live", plan);
  }
}
