// Shares out processes among grammars: one each, so that a slow grammar holds up only the requests that sent it.
import { createHash } from "node:crypto";
import { invalid, RingletError } from "../../../shared/errors.js";
import { ownTurn } from "../../event-loop.js";
import type { TextModel } from "../text-model.js";
import type { Rules } from "./compile.js";
import { GrammarProcess, PROCESS_LIMITS } from "./grammar-process.js";
import type { GrammarApi } from "./grammar-worker.js";
import type { TokenIndex } from "./vocabulary.js";

const MAX_PROCESSES = 8;
const MAX_WAITING = 1024;
const IDLE_TIMEOUT_MS = 60_000;
/** How long a process may go on with work that no one wants, since starting another costs about as much. */
const ABANDONED_TIMEOUT_MS = 250;
/** A grammar grows as it is used. Past this share of its process's memory, the next request compiles it afresh. */
const MAX_REUSED_HEAP = 0.4;

/** A request's use of a compiled grammar. A mask has a bit for each token that may come next. */
export interface Grammar {
  readonly first: Uint8Array;
  readonly endTokens: readonly number[];
  /** Names the part of a schema that a reply may find no way to satisfy, once it has begun. */
  readonly risk: string | undefined;
  /** Begins a reply. The function takes its tokens in turn, and gives the next mask. */
  follow(): (token: number) => Promise<Uint8Array>;
  /** Whether JSON that was written freely satisfies the answer's schema. */
  isAnswer(json: string): Promise<boolean>;
}

interface Seat {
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
  /** The rules. */
  readonly json: string;
  readonly key: string;
  admit(seat: Seat): void;
  reject(error: Error): void;
}

function shuttingDown(): RingletError {
  return new RingletError("unavailable", "The server is shutting down.", { code: "shutting_down" });
}

export class Grammars {
  /** In the order in which they took their grammars. */
  private readonly seats = new Set<Seat>();
  private readonly waiting = new Set<Waiter>();
  private index: Promise<TokenIndex> | undefined;
  private indexer: GrammarProcess | undefined;
  private nextReply = 0;
  private closed = false;

  constructor(
    private readonly model: Pick<TextModel, "tokenizer" | "vocabulary">,
    private readonly maxProcesses = MAX_PROCESSES,
  ) {}

  /** Waits for a process if all are taken, and keeps it until `until` aborts. `param` is the field that errors name. */
  async open(rules: Rules, param: string, until: AbortSignal): Promise<Grammar> {
    await ownTurn();
    const replies: number[] = [];
    const seat = await this.seatFor(JSON.stringify(rules), replies, until);
    const explain = (error: unknown): never => {
      until.throwIfAborted();
      if (this.closed) throw shuttingDown();
      if (error instanceof RingletError && error.kind !== "failed") throw error;
      const message = `'${param}' is too complex to follow within ${PROCESS_LIMITS}. Simplify its patterns and choices.`;
      throw invalid(message, { param, code: "invalid_json_schema", cause: error });
    };
    const { mask, risk } = (await seat.compiled?.catch(explain)) ?? {};
    const orDeadEnd = (allowed: Uint8Array | undefined): Uint8Array => {
      if (allowed) return allowed;
      const message = `The model's reply reached a point from which it cannot satisfy ${risk ?? `'${param}'`}. Say in the prompt what that asks for, or loosen it.`;
      throw invalid(message, { param, code: "schema_not_satisfied" });
    };
    const follow: Grammar["follow"] = () => {
      const reply = this.nextReply++;
      replies.push(reply);
      return async (token) => {
        until.throwIfAborted();
        return seat.worker.call("advance", reply, token).then(orDeadEnd, explain);
      };
    };
    const isAnswer = (json: string): Promise<boolean> => seat.worker.call("isAnswer", json).catch(explain);
    return { first: orDeadEnd(mask), endTokens: rules.endTokens, risk, follow, isAnswer };
  }

  close(): void {
    this.closed = true;
    this.indexer?.end();
    for (const { worker } of this.seats) worker.end();
    for (const { reject } of this.waiting) reject(shuttingDown());
  }

  private seatFor(json: string, replies: readonly number[], until: AbortSignal): Promise<Seat> {
    until.throwIfAborted();
    if (this.closed) throw shuttingDown();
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
      const waiter = { json, key: createHash("sha256").update(json).digest("hex"), admit, reject };
      until.addEventListener("abort", () => {
        this.waiting.delete(waiter);
        if (held) this.leave(held, replies);
        else reject(until.reason);
      });
      this.waiting.add(waiter);
      this.admitWaiting();
    });
  }

  private admitWaiting(): void {
    if (this.closed) return;
    for (const seat of this.seats) if (!seat.worker.alive) this.seats.delete(seat);
    // While a grammar waits, the oldest seat takes no one new, or a steady stream of requests could keep it for ever.
    let draining: Seat | undefined;
    for (const waiter of this.waiting) {
      const seat = [...this.seats].find(({ key }) => key === waiter.key) ?? this.assign(waiter);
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

  private assign({ json, key }: Waiter): Seat | undefined {
    const seat = [...this.seats].find(({ idle }) => idle) ?? (this.seats.size < this.maxProcesses && this.newSeat());
    if (!seat) return undefined;
    this.seats.delete(seat);
    this.seats.add(seat);
    seat.key = key;
    seat.compiled = seat.loaded.then(() => seat.worker.call("compile", json));
    return seat;
  }

  private newSeat(): Seat {
    const worker = new GrammarProcess(() => this.admitWaiting());
    this.index ??= this.indexTokens();
    const loaded = this.index
      .then((index) => worker.call("load", index))
      .catch((cause) => {
        throw new RingletError("unavailable", "The server could not start a process for the schema.", { cause });
      });
    return { worker, loaded, users: 0, idle: false };
  }

  /** In a process of its own, which no client's leaving can end. */
  private async indexTokens(): Promise<TokenIndex> {
    const { tokenizer, vocabulary: size } = this.model;
    const special = new Set<number>();
    for (let id = 0; id < size; id++) if (tokenizer.isSpecial(id)) special.add(id);
    this.indexer = new GrammarProcess();
    try {
      return await this.indexer.call("indexTokens", { ...tokenizer.table, size, special });
    } catch (error) {
      this.index = undefined;
      throw error;
    } finally {
      this.indexer.end();
    }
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
