// A node as a layer server: calls that belong to no ring step, with their own sequences and pages.
import { createHash } from "node:crypto";
import pLimit from "p-limit";
import { invalid, RingletError } from "../../shared/errors.js";
import { formatBytes, MIB, quote } from "../../shared/format.js";
import type { PromptRequest, Shard, Tensor, TensorRequest } from "../../shared/generated/node_service.js";
import { PageLedger, pagesFor } from "../../shared/page-ledger.js";
import { maxChunkTokens } from "../../shared/step-limits.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { MAX_MESSAGE_BYTES } from "../../shared/wire/channel.js";
import { checkTokenIds, floatTensor, readFloats, readInts } from "../../shared/wire/tensor.js";
import type { ShardSettings } from "../backends/backend.js";
import type { Executor } from "../stage/executor.js";

const MAX_WAITING_CALLS = 64;
const MAX_PROMPT_BYTES = 4 * MIB;
const MAX_REMEMBERED_LOSSES = 10_000;

/** What direct calls run on. */
export interface DirectTarget {
  readonly settings: ShardSettings;
  /** Either is accepted as `model_id`. */
  readonly modelIds: readonly string[];
  /** Direct calls own the pool's pages from this one up. */
  readonly firstPage: number;
  readonly tokenizer: () => Promise<Tokenizer>;
  /** A run failed in a way that may have spoiled the loaded shard. The next call waits for this. */
  readonly onSpoiled?: (reason: string) => void | Promise<void>;
}

interface Sequence {
  readonly pages: number[];
  position: number;
  usedAtMs: number;
}

function describe({ modelId, startLayer, endLayer, nLayers }: Shard): string {
  return `layers ${startLayer}-${endLayer} of ${nLayers} of ${quote(modelId)}`;
}

export class DirectCalls {
  private held: (DirectTarget & { readonly ledger: PageLedger }) | undefined;
  private readonly sequences = new Map<string, Sequence>();
  /** Why each ended sequence ended, so that continuing it is an error and not a silent fresh start. */
  private readonly lost = new Map<string, string>();
  private readonly turn = pLimit(1);

  constructor(
    private readonly executor: Executor,
    private readonly idleTimeoutMs: number,
  ) {}

  /** Sequences survive when the shard stays loaded. */
  hold(target: DirectTarget | undefined): void {
    if (this.held && target?.settings === this.held.settings) {
      // A node that joins again brings new callbacks for the same shard.
      Object.assign(this.held, target);
      return;
    }
    for (const key of [...this.sequences.keys()]) this.drop(key, "ended when the node's layers were reloaded");
    this.held = target && {
      ...target,
      ledger: new PageLedger(target.settings.pages - target.firstPage, target.firstPage),
    };
  }

  sendTensor({ shard, tensor, requestId }: TensorRequest): Promise<Tensor> {
    return this.inTurn(shard, (target) => {
      const { spec } = target.settings.cache.model;
      if (target.settings.layers.start > 0) {
        return this.run(target, requestId ?? "", readFloats(tensor, "the tensor", [1, "tokens", spec.hidden]));
      }
      const ids = readInts(tensor, "the tensor", [1, "tokens"]);
      checkTokenIds(ids, spec.vocabulary, "the tensor");
      return this.run(target, requestId ?? "", ids);
    });
  }

  sendPrompt({ shard, prompt, requestId = "" }: PromptRequest): Promise<Tensor> {
    return this.inTurn(shard, async (target) => {
      const { layers, contextTokens } = target.settings;
      if (layers.start > 0) throw new RingletError("precondition", "SendPrompt needs the shard that starts at layer 0");
      const tokenizer = await target.tokenizer();
      const limit = Math.min(MAX_PROMPT_BYTES, contextTokens * tokenizer.maxTokenBytes);
      if (Buffer.byteLength(prompt) > limit)
        throw invalid(`the prompt is over ${formatBytes(limit)}, too long for the context`);
      const ids = await tokenizer.encode(prompt, !this.sequences.has(keyOf(requestId)));
      if (ids.length === 0) throw invalid("the prompt is empty");
      return this.run(target, requestId, ids);
    });
  }

  reset(shard: Shard | undefined): Promise<void> {
    return this.inTurn(shard, async () => {
      for (const key of [...this.sequences.keys()]) this.drop(key, "was reset");
      this.lost.clear();
    });
  }

  private async inTurn<T>(shard: Shard | undefined, action: (target: DirectTarget) => Promise<T>): Promise<T> {
    if (this.turn.pendingCount >= MAX_WAITING_CALLS) {
      throw new RingletError("exhausted", `${MAX_WAITING_CALLS} direct calls are already waiting`);
    }
    return this.turn(() => action(this.targetFor(shard)));
  }

  private targetFor(shard: Shard | undefined): DirectTarget {
    if (!shard) throw invalid("the request has no shard");
    const refuse = (holds: string): RingletError =>
      new RingletError("precondition", `the call is for ${describe(shard)}, but this node holds ${holds}`);
    if (!this.held) throw refuse("no layers");
    const { settings, modelIds } = this.held;
    const { start, end } = settings.layers;
    const own = {
      modelId: modelIds[0],
      startLayer: start,
      endLayer: end - 1,
      nLayers: settings.cache.model.spec.layers,
    };
    const sameLayers = describe({ ...shard, modelId: own.modelId }) === describe(own);
    if (!sameLayers || !modelIds.includes(shard.modelId)) throw refuse(describe(own));
    return this.held;
  }

  private async run(target: DirectTarget, id: string, input: number[] | Float32Array): Promise<Tensor> {
    const { cache, layers, pageTokens } = target.settings;
    const { hidden, vocabulary } = cache.model.spec;
    const last = layers.end === cache.model.spec.layers;
    const width = input instanceof Float32Array ? hidden : 1;
    const tokens = input.length / width;
    if (!last && 4 * tokens * hidden > MAX_MESSAGE_BYTES - MIB) {
      throw invalid(
        `the reply to ${tokens} tokens would be over ${formatBytes(MAX_MESSAGE_BYTES)}; send them in parts`,
      );
    }
    const sequence = this.extend(target, id, tokens);
    const output = new Float32Array(last ? vocabulary : tokens * hidden);
    try {
      for (let done = 0; done < tokens; ) {
        const position = sequence.position + done;
        const count = Math.min(tokens - done, maxChunkTokens(position));
        const pages = sequence.pages.slice(0, pagesFor(position + count, pageTokens));
        const part = input.slice(done * width, (done + count) * width);
        this.checkStillHeld(target);
        output.set(await this.executor.runDirect({ position, pages, input: part }, count), last ? 0 : done * hidden);
        done += count;
      }
    } catch (error) {
      if (sequence.position === 0) this.drop(keyOf(id));
      if (error instanceof RingletError && error.kind === "failed") await target.onSpoiled?.(error.message);
      throw error;
    }
    sequence.position += tokens;
    sequence.usedAtMs = performance.now();
    return floatTensor(output, last ? [1, 1, vocabulary] : [1, tokens, hidden]);
  }

  private checkStillHeld(target: DirectTarget): PageLedger {
    if (target !== this.held) throw new RingletError("precondition", "the node's layers changed during the call");
    return this.held.ledger;
  }

  /** Finds or starts the sequence, with pages for `tokens` more. */
  private extend(target: DirectTarget, id: string, tokens: number): Sequence {
    const { contextTokens, pageTokens } = target.settings;
    const ledger = this.checkStillHeld(target);
    for (const [key, { usedAtMs }] of this.sequences) {
      if (performance.now() - usedAtMs > this.idleTimeoutMs)
        this.drop(key, `expired after ${this.idleTimeoutMs / 1000} s idle`);
    }
    const key = keyOf(id);
    const loss = this.lost.get(key);
    if (loss)
      throw new RingletError("precondition", `sequence ${quote(id)} ${loss}; use a new request_id or ResetShard`);
    const sequence = this.sequences.get(key) ?? { pages: [], position: 0, usedAtMs: performance.now() };
    const end = sequence.position + tokens;
    if (end > contextTokens) throw invalid(`the sequence would have ${end} tokens; the context is ${contextTokens}`);
    if (!ledger.grow(sequence.pages, pagesFor(end, pageTokens))) {
      const budget = ledger.capacity * pageTokens;
      throw new RingletError(
        "exhausted",
        `direct calls may hold ${budget} tokens on this node; free them with ResetShard`,
      );
    }
    this.sequences.set(key, sequence);
    return sequence;
  }

  private drop(key: string, loss?: string): void {
    const sequence = this.sequences.get(key);
    if (!sequence) return;
    this.held?.ledger.release(sequence.pages);
    this.sequences.delete(key);
    if (loss) this.lost.set(key, loss);
    const [oldest] = this.lost.keys();
    if (this.lost.size > MAX_REMEMBERED_LOSSES) this.lost.delete(oldest);
  }
}

/** A request id may be of any length. */
function keyOf(id: string): string {
  return createHash("sha256").update(id).digest("base64");
}
