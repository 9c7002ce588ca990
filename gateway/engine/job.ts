// What can be asked of a model, and what comes back.
import type { Sampling, Score } from "../../shared/generated/node_service.js";
import type { Size } from "../../shared/model/parts/tower.js";
import type { TileSpan } from "../../shared/wire/media.js";

export type SamplingSettings = Omit<Sampling, "suppressed" | "history" | "promptTokens" | "extraRows" | "allowed">;

/** Which tokens may come next, as a bit for each. With no mask, any may. */
export interface Constraint {
  readonly first?: Uint8Array;
  after(token: number): Promise<Uint8Array | undefined> | undefined;
}

export interface GenerateTask {
  readonly type: "generate";
  /** At least 1. It and the prompt together fit the context. */
  readonly maxTokens: number;
  readonly minTokens: number;
  readonly endTokens: readonly number[];
  readonly ignoreEnd: boolean;
  /** Tokens that are never drawn. */
  readonly suppressed?: readonly number[];
  readonly sampling: SamplingSettings;
  readonly constraint?: Constraint;
  /** As in ScoreTask: the prompt is scored before the first token is generated. */
  readonly targets?: readonly number[];
}

export interface ScoreTask {
  readonly type: "score";
  /** One for each prompt token: the token whose log-probability after it is wanted. With none, the job ends at once. */
  readonly targets: readonly number[];
}

/** Gives one `values` event: the model's readout of the prompt, or the tower's of a tile. */
export interface EncodeTask {
  readonly type: "encode";
  /** One for each token. Default: all 0. */
  readonly typeIds?: readonly number[];
  /** The tokens that the output is made from. Default: all. A decoder always gives its last. */
  readonly rows?: readonly number[];
  /** A tile's [height, width, 3] bytes, in place of a prompt. */
  readonly pixels?: Uint8Array;
  /** Set when the tile is not the tower's square. */
  readonly size?: Size;
}

export interface MediaSpan extends TileSpan {
  /** Differs whenever the features do, so that two pictures never share KV. */
  readonly key: string;
}

/** A validated request. */
export interface Job {
  readonly prompt: readonly number[];
  /** In the prompt's order. */
  readonly media?: readonly MediaSpan[];
  /** The fingerprint of one of the model's adapters. */
  readonly adapter?: string;
  readonly task: GenerateTask | ScoreTask | EncodeTask;
  /** When set, generated tokens are scored too, and every score comes with this many of the likeliest tokens. */
  readonly topLogprobs?: number;
  /** It has the same prompt as the job submitted before it, and waits to share that one's pages. */
  readonly follows?: boolean;
}

export type Scored = Score & { readonly id: number };

export type JobEvent =
  | { readonly type: "values"; readonly values: Float32Array }
  | { readonly type: "scores"; readonly scores: readonly Scored[] }
  | {
      readonly type: "token";
      readonly id: number;
      readonly finish?: "stop" | "length";
      readonly cachedTokens: number;
      readonly scored?: Scored;
    };

export interface JobRunner {
  /** Throws unless `jobs` more could be submitted now. */
  checkRoom(jobs?: readonly Job[]): void;
  /**
   * Keeps the place of an owner that submits in parts, such as pictures' tiles and then a reply. A drain waits for it, and
   * so does a swap once it has begun. It lasts until the owner submits a job that does not encode, or `until` aborts.
   */
  expect(owner: object, until: AbortSignal): void;
  /**
   * Admits all of the jobs or throws. Aborting the signal, or leaving a job's loop, frees what it holds. Later jobs of
   * the same `owner`, such as retries, take the place of earlier ones: they share its claim and its place in the queue.
   */
  submitAll(jobs: readonly Job[], signal: AbortSignal, owner?: object): AsyncIterable<JobEvent>[];
}
