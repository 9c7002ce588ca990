// Which nodes one model may use just now.
import type { Hello } from "../../shared/generated/ring_service.js";
import type { Member } from "../ring/member.js";
import type { Candidate } from "../ring/placement.js";
import type { Holder, Requirements } from "../ring/requirements.js";
import type { Fleet } from "./fleet.js";
import { type MemoryLimit, MemoryLimits } from "./memory-limits.js";
import { preferredTo } from "./reserves.js";
import { Suspensions } from "./suspensions.js";

/** A member that the model may use, with all that planning needs to know of it. */
export interface Eligible extends Candidate {
  readonly member: Member;
  /** Set when it is in reserve: the faster device on its machine. */
  readonly reserveFor?: Member;
  /** Whether it has waited long enough, since it joined or failed, to displace a plan that works without it. */
  readonly settled: boolean;
  /** Whether it has failed this model since it last joined. */
  readonly failed: boolean;
  /** Its round trip to the gateway. */
  readonly distanceMs: number;
  readonly limit?: MemoryLimit & { readonly mayRetry: boolean };
}

export interface EligibilityOptions {
  /** The number by which nodes know the model. */
  readonly model: number;
  readonly requirements: Requirements;
  /** Why a device can hold no layer of the model, however much memory it has. */
  readonly obstacleOn: (holder: Holder) => string | undefined;
  /** A node's pinned layers are those of the model that the gateway started with. */
  readonly honoursPins: boolean;
}

export class Eligibility {
  readonly suspensions: Suspensions;
  readonly limits: MemoryLimits;
  readonly honoursPins: boolean;
  private readonly obstacles = new Map<string, string | undefined>();

  constructor(
    private readonly fleet: Fleet,
    private readonly options: EligibilityOptions,
  ) {
    this.honoursPins = options.honoursPins;
    this.suspensions = new Suspensions(fleet.clock);
    this.limits = new MemoryLimits(options.requirements);
  }

  list(isInUse: (member: Member) => boolean): Eligible[] {
    const { roster, links, distances, measurements, quorum, clock } = this.fleet;
    const sound = roster.members.filter(
      (member) => !roster.isLeaving(member) && !roster.awaitsSiblings(member) && !this.suspensions.problemOf(member),
    );
    const able = links.connected(sound, isInUse).filter((member) => !this.obstacleOn(member));
    const speeds = measurements.speedsOn(this.options.model, able);
    const rated = able.map((member, index) => ({ member, flops: speeds[index] }));
    return rated.map((node) => {
      const { member } = node;
      const { device, memory, threads, maxBufferBytes, keptModels } = member;
      const reserveFor = preferredTo(node, rated)?.member;
      const limit = this.limitOf(member);
      return {
        ...node,
        device,
        memory,
        threads,
        maxBufferBytes,
        keptModels,
        reserveFor,
        pace: measurements.paceOf(member, this.options.model),
        pinned: this.honoursPins ? member.pinned : undefined,
        required: !reserveFor && roster.groupOf(member).some(({ id }) => quorum.required.has(id)),
        settled: roster.isSettled(member) && !this.suspensions.probationOf(member),
        failed: this.suspensions.hasFailed(member),
        distanceMs: distances.of(member),
        limit: limit && { ...limit, mayRetry: limit.retryAtMs <= clock.nowMs() },
      };
    });
  }

  /**
   * The members whose speed on the model's own layers matters. Small matrices rank CPUs well enough, but say little of
   * a GPU or of what a group would gain. Where groups may form, even a lone node is measured, since it may have no
   * memory to spare for that once a partner has joined.
   */
  get toMeasure(): Member[] {
    const { roster } = this.fleet;
    const able = roster.members.filter((member) => !roster.isLeaving(member) && !this.obstacleOn(member));
    return this.mayFormGroups || (able.length > 1 && able.some(({ device }) => device !== "cpu")) ? able : [];
  }

  get mayFormGroups(): boolean {
    return typeof this.options.requirements.slicing === "object";
  }

  get awaitsMeasurements(): boolean {
    return this.toMeasure.some((member) => this.fleet.measurements.isAwaited(member, this.options.model));
  }

  limitOf(member: Member): MemoryLimit | undefined {
    return this.limits.of(member, this.fleet.clock.nowMs());
  }

  /** Why the node's device can hold no layer of the model. */
  refusalOf(hello: Hello): string | undefined {
    const obstacle = this.obstacleOn(hello);
    const lendsCpu = (hello.group?.devices ?? [hello.device]).includes("cpu");
    return obstacle && !lendsCpu ? `${obstacle}; use --device cpu` : obstacle;
  }

  /** Why a member is being kept out of plans. */
  problemOf(member: Member): string | undefined {
    return this.suspensions.problemOf(member) ?? this.fleet.links.problemOf(member) ?? this.refusalOf(member);
  }

  /** Why a member that could be used does not yet displace a plan that works without it. */
  probationOf(member: Member): string | undefined {
    return this.suspensions.probationOf(member) ?? this.fleet.roster.probationOf(member);
  }

  private obstacleOn(holder: Holder): string | undefined {
    const key = `${holder.device} ${holder.maxBufferBytes} ${holder.lacksExperts}`;
    if (!this.obstacles.has(key)) this.obstacles.set(key, this.options.obstacleOn(holder));
    return this.obstacles.get(key);
  }
}
