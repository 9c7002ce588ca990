// What nodes have measured of their speed on each model's own layers, and who has yet to answer.
import type { Clock } from "../clock.js";
import type { Pace } from "../ring/group-times.js";
import type { Member } from "../ring/member.js";
import { MAX_NODES } from "./roster.js";

/** Placement goes on without an answer after this long, and uses it if it comes later. */
export const MEASURE_TIMEOUT_MS = 60_000;

interface Question {
  readonly model: number;
  readonly untilMs: number;
}

export interface Answer {
  /** Operations a second. */
  readonly flops: number;
  readonly pace: Pace;
}

/** By model. Undefined where the node could not measure. */
type Answers = ReadonlyMap<number, Answer | undefined>;

export class Measurements {
  /** By process, so that a node which joins again is placed as it was. The oldest comes first. */
  private readonly answers = new Map<string, Answers>();
  /** A node is asked one thing at a time, so that each measurement has the whole timeout. */
  private readonly questions = new Map<Member, Question>();

  constructor(private readonly clock: Clock) {}

  /**
   * Each member's operations a second on the model. One that has not measured it counts as it did on other models or,
   * failing that, by its figure from small matrices, cut by as much as any other node's measurement fell short of that.
   */
  speedsOn(model: number, members: readonly Member[]): number[] {
    const measured = members.map((member) => this.answersOf(member).get(model)?.flops ?? this.bestOf(member));
    const ratios = measured.flatMap((flops, index) => (flops === undefined ? [] : flops / members[index].flops));
    const ratio = ratios.length > 0 ? Math.min(...ratios) : 1;
    return members.map(({ flops }, index) => measured[index] ?? ratio * flops);
  }

  paceOf(member: Member, model: number): Pace | undefined {
    return this.answersOf(member).get(model)?.pace;
  }

  /** Whether it may be asked about the model now. */
  canAsk(member: Member, model: number): boolean {
    return !this.questions.has(member) && !this.answersOf(member).has(model);
  }

  /** Whether it is measuring some model, and is not overdue. */
  isBusy(member: Member): boolean {
    return (this.questions.get(member)?.untilMs ?? -Infinity) > this.clock.nowMs();
  }

  /** Whether its answer about the model is worth waiting for. A node that is overdue with any answer is not. */
  isAwaited(member: Member, model: number): boolean {
    return !this.answersOf(member).has(model) && (!this.questions.has(member) || this.isBusy(member));
  }

  noteAsked(member: Member, model: number): void {
    this.questions.set(member, { model, untilMs: this.clock.nowMs() + MEASURE_TIMEOUT_MS });
  }

  /** An answer that was not asked for is ignored. */
  record(member: Member, model: number, answer: Answer | undefined): void {
    if (this.questions.get(member)?.model !== model) return;
    this.questions.delete(member);
    this.answers.set(member.instance, new Map(this.answersOf(member)).set(model, answer));
  }

  /** Keeps the answers of as many lost processes as could come back. */
  forget(lost: Member, members: readonly Member[]): void {
    this.questions.delete(lost);
    const present = new Set(members.map(({ instance }) => instance));
    const absent = [...this.answers.keys()].filter((instance) => !present.has(instance));
    for (const instance of absent.slice(0, -MAX_NODES)) this.answers.delete(instance);
  }

  /** When the answers above change by time alone. */
  get changesMs(): number[] {
    return [...this.questions.values()].map(({ untilMs }) => untilMs);
  }

  private answersOf({ instance }: Member): Answers {
    return this.answers.get(instance) ?? new Map();
  }

  private bestOf(member: Member): number | undefined {
    const speeds = [...this.answersOf(member).values()].flatMap((answer) => answer?.flops ?? []);
    return speeds.length > 0 ? Math.max(...speeds) : undefined;
  }
}
