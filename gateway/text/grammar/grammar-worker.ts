// The process that holds one compiled grammar and the replies that follow it.
import { getHeapStatistics } from "node:v8";
import { serveParent } from "../../../shared/process-rpc.js";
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

serveParent(api);
