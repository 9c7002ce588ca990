// One model's grammars, which run in the gateway's pool of processes.
import { invalid, RingletError } from "../../../shared/errors.js";
import { ownTurn } from "../../event-loop.js";
import { shuttingDown } from "../../shutting-down.js";
import type { TextModel } from "../text-model.js";
import type { Rules } from "./compile.js";
import type { GrammarPool, SeatOwner } from "./grammar-pool.js";
import { GrammarProcess, PROCESS_LIMITS } from "./grammar-process.js";
import type { TokenIndex } from "./vocabulary.js";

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

export class Grammars implements SeatOwner {
  private index: Promise<TokenIndex> | undefined;
  private indexer: GrammarProcess | undefined;
  private nextReply = 0;
  private closed = false;

  constructor(
    private readonly model: Pick<TextModel, "tokenizer" | "vocabulary">,
    private readonly pool: GrammarPool,
  ) {}

  /** Waits for a process if all are taken, and keeps it until `until` aborts. `param` is the field that errors name. */
  async open(rules: Rules, param: string, until: AbortSignal): Promise<Grammar> {
    await ownTurn();
    const replies: number[] = [];
    if (this.closed) throw shuttingDown();
    const seat = await this.pool.seatFor(this, JSON.stringify(rules), replies, until);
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
    this.pool.release(this, shuttingDown());
  }

  tokenIndex(): Promise<TokenIndex> {
    this.index ??= this.pool.indexing(() => this.indexTokens());
    return this.index;
  }

  /** In a process of its own, which no client's leaving can end. */
  private async indexTokens(): Promise<TokenIndex> {
    if (this.closed) throw shuttingDown();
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
}
