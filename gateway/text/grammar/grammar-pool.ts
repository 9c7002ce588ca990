// Shares out processes among every model's grammars: one each, so that a slow grammar holds up only the requests that
// sent it.
import { createHash } from "node:crypto";
import pLimit from "p-limit";
import { RingletError } from "../../../shared/errors.js";
import { GrammarProcess } from "./grammar-process.js";
import type { GrammarApi } from "./grammar-worker.js";
import type { TokenIndex } from "./vocabulary.js";

const MAX_PROCESSES = 8;
const MAX_WAITING = 1024;
const IDLE_TIMEOUT_MS = 60_000;
/** How long a process may go on with work that no one wants, since starting another costs about as much. */
const ABANDONED_TIMEOUT_MS = 250;
/** A grammar grows as it is used. Past this share of its process's memory, the next request compiles it afresh. */
const MAX_REUSED_HEAP = 0.4;

/** A model. A process holds one model's tokens for as long as it lives. */
export interface SeatOwner {
  tokenIndex(): Promise<TokenIndex>;
}

export interface Seat {
  readonly owner: SeatOwner;
  readonly worker: GrammarProcess;
  readonly loaded: Promise<void>;
  /** A hash of the rules that it holds. */
  key?: string;
  compiled?: Promise<ReturnType<GrammarApi["compile"]>>;
  users: number;
  /** Nothing is running on the process, or queued for it. */
  idle: boolean;
  timer?: NodeJS.Timeout;
}

interface Waiter {
  readonly owner: SeatOwner;
  /** The rules. */
  readonly json: string;
  readonly key: string;
  admit(seat: Seat): void;
  reject(error: Error): void;
}

export class GrammarPool {
  /** Indexing a model's tokens takes a process besides the seats, so models take turns. */
  readonly indexing = pLimit(1);
  /** In the order in which they took their grammars. */
  private readonly seats = new Set<Seat>();
  private readonly waiting = new Set<Waiter>();

  constructor(private readonly maxProcesses = MAX_PROCESSES) {}

  /** Waits for a process if all are taken. When `until` aborts, the seat is left and `replies` are forgotten. */
  seatFor(owner: SeatOwner, json: string, replies: readonly number[], until: AbortSignal): Promise<Seat> {
    until.throwIfAborted();
    if (this.waiting.size >= MAX_WAITING) {
      const message = `The server is overloaded: ${MAX_WAITING} requests are waiting for their schemas' turn.`;
      throw new RingletError("unavailable", message, { code: "overloaded" });
    }
    return new Promise((resolve, reject) => {
      let held: Seat | undefined;
      const admit = (seat: Seat): void => {
        held = seat;
        resolve(seat);
      };
      const waiter = { owner, json, key: createHash("sha256").update(json).digest("hex"), admit, reject };
      until.addEventListener("abort", () => {
        this.waiting.delete(waiter);
        if (held) this.leave(held, replies);
        else reject(until.reason);
      });
      this.waiting.add(waiter);
      this.admitWaiting();
    });
  }

  /** Ends a model's processes, and fails its waiting requests with `reason`. */
  release(owner: SeatOwner, reason: Error): void {
    for (const waiter of this.waiting) if (waiter.owner === owner && this.waiting.delete(waiter)) waiter.reject(reason);
    for (const seat of this.seats) if (seat.owner === owner) seat.worker.end();
  }

  private admitWaiting(): void {
    // While a grammar waits, the oldest seat takes no one new, or a steady stream of requests could keep it for ever.
    let draining: Seat | undefined;
    for (const waiter of this.waiting) {
      const seat =
        [...this.seats].find(({ owner, key }) => owner === waiter.owner && key === waiter.key) ?? this.assign(waiter);
      if (!seat || seat === draining) {
        [draining] = this.seats;
        continue;
      }
      seat.users++;
      seat.idle = false;
      clearTimeout(seat.timer);
      this.waiting.delete(waiter);
      waiter.admit(seat);
    }
  }

  private assign({ owner, json, key }: Waiter): Seat | undefined {
    const seat = [...this.seats].find((each) => each.idle && each.owner === owner) ?? this.newSeat(owner);
    if (!seat) return undefined;
    this.seats.delete(seat);
    this.seats.add(seat);
    seat.key = key;
    seat.compiled = seat.loaded.then(() => seat.worker.call("compile", json));
    return seat;
  }

  /** At the limit, another model's idle process makes way. */
  private newSeat(owner: SeatOwner): Seat | undefined {
    if (this.seats.size >= this.maxProcesses) {
      const spare = [...this.seats].find(({ idle }) => idle);
      if (!spare) return undefined;
      // Deleted first, so that its end does not start another pass over the waiters inside this one.
      this.seats.delete(spare);
      spare.worker.end();
    }
    const worker = new GrammarProcess(() => {
      if (this.seats.delete(seat)) this.admitWaiting();
    });
    const loaded = owner
      .tokenIndex()
      .then((index) => worker.call("load", index))
      .catch((cause) => {
        throw new RingletError("unavailable", "The server could not start a process for the schema.", { cause });
      });
    const seat: Seat = { owner, worker, loaded, users: 0, idle: false };
    return seat;
  }

  private leave(seat: Seat, replies: readonly number[]): void {
    const endAfter = (delayMs: number): void => {
      clearTimeout(seat.timer);
      seat.timer = setTimeout(() => seat.worker.end(), delayMs).unref();
    };
    if (--seat.users === 0) endAfter(ABANDONED_TIMEOUT_MS);
    const { timer } = seat;
    // Calls run in order, so when this one returns, all that the request asked for is over.
    const released = seat.loaded.then(() => seat.worker.call("release", replies));
    released.then(
      (heapShare) => {
        if (heapShare > MAX_REUSED_HEAP) seat.key = undefined;
        if (seat.users > 0 || seat.timer !== timer) return;
        seat.idle = true;
        endAfter(IDLE_TIMEOUT_MS);
        this.admitWaiting();
      },
      () => seat.worker.end(),
    );
  }
}
