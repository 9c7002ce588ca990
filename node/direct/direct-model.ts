// One model's direct calls, with their own sequences and pages.
import { createHash } from "node:crypto";
import pLimit from "p-limit";
import { DEVICES } from "../../shared/devices.js";
import { invalid, RingletError } from "../../shared/errors.js";
import { formatBytes, MIB, quote } from "../../shared/format.js";
import type { Pictures, Shard, Tensor } from "../../shared/generated/node_service.js";
import { type ModelSpec, streamWidthOf } from "../../shared/model/spec.js";
import type { PictureReader } from "../../shared/pictures/reader.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { MAX_MESSAGE_BYTES } from "../../shared/wire/channel.js";
import { causalTokensAt, mediaOf, mutualTokensAt, type TileSpan } from "../../shared/wire/media.js";
import { checkTokenIds, floatTensor, readFloats, readInts } from "../../shared/wire/tensor.js";
import type { LoadedLayers } from "../stage/loaded-layers.js";
import { DirectPages, type OwnPages } from "./direct-pages.js";
import { type EncodeTile, markedSpans, withMarks, withPictures } from "./direct-pictures.js";

const MAX_WAITING_CALLS = 64;
const MAX_PROMPT_BYTES = 4 * MIB;
const MAX_REMEMBERED_LOSSES = 10_000;

/** What direct calls run on. */
export interface DirectTarget {
  readonly loaded: LoadedLayers;
  /** Any is accepted as `model_id`. The first is the served name. */
  readonly modelIds: readonly string[];
  /** Direct calls own the pages after this many. */
  readonly ringPages: number;
  readonly tokenizer: () => Promise<Tokenizer>;
  readonly encodeTile: EncodeTile;
  /** A run failed in a way that may have spoiled the loaded layers. The next call waits for this. */
  readonly onSpoiled: (reason: string) => void | Promise<void>;
}

interface DirectSequence extends OwnPages {
  position: number;
  usedAtMs: number;
}

function describe({ modelId, startLayer, endLayer, nLayers }: Shard): string {
  return `layers ${startLayer}-${endLayer} of ${nLayers} of ${quote(modelId)}`;
}

export function shardOf({ loaded, modelIds }: DirectTarget): Shard {
  const { layers, cache } = loaded.settings;
  return { modelId: modelIds[0], startLayer: layers.start, endLayer: layers.end - 1, nLayers: cache.model.spec.layers };
}

export function wrongShard(asked: Shard, held: readonly Shard[]): RingletError {
  const holds = held.map(describe).join(", and ") || "no layers";
  return new RingletError("precondition", `the call is for ${describe(asked)}, but this node holds ${holds}`);
}

export function checkGenerates({ purpose }: ModelSpec): void {
  if (!purpose) return;
  const message = `direct calls need a model that generates, and this one is for ${purpose.task}; serve it through a gateway`;
  throw new RingletError("precondition", message);
}

export class DirectModel {
  private held: (DirectTarget & { readonly ledger: DirectPages }) | undefined;
  private readonly sequences = new Map<string, DirectSequence>();
  /** Why each ended sequence ended, so that continuing it is an error and not a silent fresh start. */
  private readonly lost = new Map<string, string>();
  private readonly turn = pLimit(1);
  private modelIds: readonly string[] = [];

  constructor(
    private readonly idleTimeoutMs: number,
    private readonly reader: PictureReader,
  ) {}

  get target(): DirectTarget | undefined {
    return this.held;
  }

  get isEmpty(): boolean {
    return !this.held && this.lost.size === 0;
  }

  /** Sequences survive when the layers stay loaded. */
  offer(target: DirectTarget): void {
    const { loaded, ringPages } = target;
    this.modelIds = target.modelIds;
    if (loaded === this.held?.loaded) {
      // A new epoch brings new callbacks for the same layers.
      Object.assign(this.held, target);
      return;
    }
    this.withdraw();
    if (loaded.unloaded.aborted) return;
    this.held = { ...target, ledger: new DirectPages(loaded.settings, ringPages) };
    loaded.unloaded.addEventListener("abort", () => loaded === this.held?.loaded && this.withdraw());
  }

  withdraw(): void {
    for (const key of [...this.sequences.keys()]) this.drop(key, "ended when the node's layers were reloaded");
    this.held = undefined;
  }

  /** Whether calls for this id belong here. They still do while a call in progress may be reloading the layers. */
  expects(modelId: string): boolean {
    return (this.held !== undefined || this.turn.activeCount > 0) && this.modelIds.includes(modelId);
  }

  holds(shard: Shard): boolean {
    if (!this.held?.modelIds.includes(shard.modelId)) return false;
    const { startLayer, endLayer, nLayers } = shardOf(this.held);
    return shard.startLayer === startLayer && shard.endLayer === endLayer && shard.nLayers === nLayers;
  }

  sendTensor(shard: Shard, requestId: string, tensor: Tensor | undefined): Promise<Tensor> {
    return this.inTurn(shard, (target) => {
      const { spec } = target.loaded.settings.cache.model;
      if (target.loaded.settings.layers.start > 0) {
        const states = readFloats(tensor, "the tensor", [1, "tokens", streamWidthOf(spec)]);
        const spans = tensor ? markedSpans(tensor, states.length / streamWidthOf(spec), spec) : [];
        return this.run(target, requestId, states, async () => spans);
      }
      const ids = readInts(tensor, "the tensor", [1, "tokens"]);
      checkTokenIds(ids, spec.vocabulary, "the tensor");
      return this.run(target, requestId, ids);
    });
  }

  sendPrompt(shard: Shard, requestId: string, prompt: string, pictures?: Pictures): Promise<Tensor> {
    return this.inTurn(shard, async (target) => {
      const { layers, contextTokens, cache } = target.loaded.settings;
      if (layers.start > 0) throw new RingletError("precondition", "SendPrompt needs the shard that starts at layer 0");
      const tokenizer = await target.tokenizer();
      const limit = Math.min(MAX_PROMPT_BYTES, contextTokens * tokenizer.maxTokenBytes);
      if (Buffer.byteLength(prompt) > limit)
        throw invalid(`the prompt is over ${formatBytes(limit)}, too long for the context`);
      const shown = pictures?.files.length
        ? await withPictures(prompt, pictures, cache.model.spec, tokenizer, this.reader)
        : undefined;
      const ids = await tokenizer.encode(shown?.text ?? prompt, !this.sequences.has(keyOf(requestId)));
      if (ids.length === 0) throw invalid("the prompt is empty");
      return this.run(target, requestId, ids, async () => shown?.spansIn(ids, target.encodeTile) ?? []);
    });
  }

  reset(shard: Shard): Promise<void> {
    return this.inTurn(shard, async () => {
      for (const key of [...this.sequences.keys()]) this.drop(key);
      this.lost.clear();
    });
  }

  private async inTurn<T>(shard: Shard, action: (target: DirectTarget) => Promise<T>): Promise<T> {
    if (this.turn.pendingCount >= MAX_WAITING_CALLS) {
      throw new RingletError("exhausted", `${MAX_WAITING_CALLS} direct calls are already waiting`);
    }
    return this.turn(() => {
      if (!this.held || !this.holds(shard)) throw wrongShard(shard, this.held ? [shardOf(this.held)] : []);
      checkGenerates(this.held.loaded.settings.cache.model.spec);
      return action(this.held);
    });
  }

  /** `tiles` may run the tower, and is called only once the tokens are known to fit. */
  private async run(
    target: DirectTarget,
    id: string,
    input: number[] | Float32Array,
    tiles = async (): Promise<TileSpan[]> => [],
  ): Promise<Tensor> {
    const { cache, layers, device } = target.loaded.settings;
    const { vocabulary } = cache.model.spec;
    const hidden = streamWidthOf(cache.model.spec);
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
    const spans = await tiles().catch((error) => {
      if (sequence.position === 0) this.drop(keyOf(id));
      throw error;
    });
    try {
      for (let done = 0; done < tokens; ) {
        const position = sequence.position + done;
        const { stepTokens } = DEVICES[device.kind].stepLimits;
        const count = mutualTokensAt(spans, done) || Math.min(tokens - done, stepTokens, causalTokensAt(spans, done));
        const part = input.slice(done * width, (done + count) * width);
        const place = this.checkStillHeld(target).placeOf(sequence, position, position + count);
        const chunk = { position, ...place, input: part, media: mediaOf(spans, done, done + count) };
        output.set(await target.loaded.runDirect(chunk, count), last ? 0 : done * hidden);
        done += count;
      }
    } catch (error) {
      if (sequence.position === 0) this.drop(keyOf(id));
      // A window or a state may have moved on, and cannot go back.
      else if (this.held?.ledger.tail) this.drop(keyOf(id), "was lost in a call that failed");
      if (error instanceof RingletError && error.kind === "failed") await target.onSpoiled(error.message);
      throw error;
    }
    sequence.position += tokens;
    sequence.usedAtMs = performance.now();
    return last ? floatTensor(output, [1, 1, vocabulary]) : withMarks(floatTensor(output, [1, tokens, hidden]), spans);
  }

  private checkStillHeld(target: DirectTarget): DirectPages {
    if (target !== this.held) throw new RingletError("precondition", "the node's layers changed during the call");
    return this.held.ledger;
  }

  /** Finds or starts the sequence, with pages for `tokens` more. */
  private extend(target: DirectTarget, id: string, tokens: number): DirectSequence {
    const { contextTokens } = target.loaded.settings;
    const ledger = this.checkStillHeld(target);
    for (const [key, { usedAtMs }] of this.sequences) {
      if (performance.now() - usedAtMs > this.idleTimeoutMs)
        this.drop(key, `expired after ${this.idleTimeoutMs / 1000} s idle`);
    }
    const key = keyOf(id);
    const loss = this.lost.get(key);
    if (loss)
      throw new RingletError("precondition", `sequence ${quote(id)} ${loss}; use a new request_id or ResetShard`);
    const sequence = this.sequences.get(key) ?? { pages: [], tail: [], position: 0, usedAtMs: performance.now() };
    const end = sequence.position + tokens;
    if (end > contextTokens) throw invalid(`the sequence would have ${end} tokens; the context is ${contextTokens}`);
    ledger.grow(sequence, end);
    this.sequences.set(key, sequence);
    return sequence;
  }

  /** With `loss`, which says why it ended, continuing the sequence is an error. */
  private drop(key: string, loss?: string): void {
    const sequence = this.sequences.get(key);
    if (!sequence) return;
    this.held?.ledger.release(sequence);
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
