// The process that holds one compiled grammar and the replies that follow it.
import { getHeapStatistics } from "node:v8";
import { type ErrorKind, messageOf, RingletError } from "../../../shared/errors.js";
import { type Compiled, compile, type Rules } from "./compile.js";
import { END, type Matcher } from "./matcher.js";
import { satisfies } from "./validate.js";
import { indexTokens, type TokenIndex, Vocabulary } from "./vocabulary.js";

let vocabulary: Vocabulary;
let compiled: Compiled = { start: END };
let endTokens: readonly number[] = [];
const replies = new Map<number, Matcher>();

const api = {
  indexTokens,

  load(index: TokenIndex): void {
    vocabulary = new Vocabulary(index);
  },

  /** Takes Rules as JSON. A mask has a bit for each token that may come next, and is undefined if none may. */
  compile(json: string): { mask: Uint8Array | undefined; risk: string | undefined } {
    const rules: Rules = JSON.parse(json);
    compiled = compile(rules);
    endTokens = rules.endTokens;
    return { mask: vocabulary.maskAt(compiled.start, endTokens), risk: compiled.risk };
  },

  advance(reply: number, token: number): Uint8Array | undefined {
    const place = vocabulary.after(replies.get(reply) ?? compiled.start, token);
    if (!place) throw new Error(`token ${token} is outside the grammar`);
    replies.set(reply, place);
    return vocabulary.maskAt(place, endTokens);
  },

  isAnswer(json: string): boolean {
    return compiled.answer !== undefined && satisfies(JSON.parse(json), compiled.answer);
  },

  /** Returns the share of its memory that the process has used. */
  release(finished: readonly number[]): number {
    for (const reply of finished) replies.delete(reply);
    const heap = getHeapStatistics();
    return heap.used_heap_size / heap.heap_size_limit;
  },
};

export type GrammarApi = typeof api;
export type GrammarReply = { value: unknown } | { kind: ErrorKind; message: string; param?: string; code?: string };

function answer(method: keyof GrammarApi, args: unknown[]): GrammarReply {
  try {
    return { value: Reflect.apply(api[method], api, args) };
  } catch (error) {
    const { kind, param, code } = error instanceof RingletError ? error : new RingletError("failed", "");
    return { kind, param, code, message: messageOf(error) };
  }
}

process.on("message", ({ method, args }: { method: keyof GrammarApi; args: unknown[] }) => {
  process.send?.(answer(method, args));
});
// These reach the gateway's whole group, and it still needs its grammars while it drains. This ends when it does.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
