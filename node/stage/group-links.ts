// One member's links to the rest of its tensor-parallel group, for one epoch, and the all-reduce over them.
import { EventEmitter } from "node:events";
import { STEP_LIMITS } from "../../shared/devices.js";
import { invalid, RingletError } from "../../shared/errors.js";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import type { ExchangeFrame, GroupChunk } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import type { ExchangeCall } from "../../shared/wire/exchange-call.js";
import type { Chunk, Exchange, RunnerSettings } from "../backends/backend.js";
import { joinFloats, splitFloats, stackHidden } from "../backends/tensors.js";

/** Up to this many values, one crossing of the links is quicker than two that carry less. */
const MOST_SENT_WHOLE = 2 ** 15;
/** A member cannot go on without the others, so it is never more than a few frames ahead. */
const MAX_WAITING_FRAMES = 8;

interface Channel {
  call?: ExchangeCall;
  readonly waiting: ExchangeFrame[];
}

/** Always in the members' order, so that each of them gets the very same numbers. */
function addUp([first, ...rest]: readonly Float32Array[]): Float32Array {
  const total = first.slice();
  for (const part of rest) {
    if (part.length !== total.length) throw new Error("the members of a group are out of step");
    for (let i = 0; i < total.length; i++) total[i] += part[i];
  }
  return total;
}

function wireChunkOf({
  position,
  tokens,
  pages,
  windowPages = [],
  coordinates = [],
  mutual = false,
  logitRows,
}: Chunk): GroupChunk {
  return {
    position,
    tokens,
    pages: [...pages],
    windowPages: [...windowPages],
    coordinates: [...coordinates],
    mutual,
    logitRows,
  };
}

/** The first member has checked the step in full. This keeps a run within this node's own memory. */
function chunksOf(given: readonly GroupChunk[], hidden: Float32Array, settings: RunnerSettings): Chunk[] {
  const width = settings.cache.model.spec.hidden;
  const tokens = sum(given.map((chunk) => chunk.tokens));
  const isWithin = ({ position, tokens, logitRows }: GroupChunk): boolean =>
    position + tokens <= settings.contextTokens && logitRows <= tokens;
  if (
    tokens === 0 ||
    tokens > STEP_LIMITS.cpu.stepTokens ||
    hidden.length !== tokens * width ||
    !given.every(isWithin)
  ) {
    throw invalid("the group's first member started a run that is out of bounds");
  }
  const lengths = given.map((chunk) => chunk.tokens * width);
  const states = splitFloats(hidden, lengths);
  return given.map(({ windowPages, coordinates, ...chunk }, index) => ({
    ...chunk,
    windowPages: windowPages.length > 0 ? windowPages : undefined,
    coordinates: coordinates.length > 0 ? coordinates : undefined,
    hidden: states[index],
  }));
}

export class GroupLinks {
  private readonly channels: readonly Channel[];
  private readonly changes = new EventEmitter().setMaxListeners(0);
  private failure: RingletError | undefined;
  private hasDialled = false;

  /** `dial` starts a link to a later member, and attaches it. Earlier members dial this one. */
  constructor(
    private readonly rank: number,
    size: number,
    private readonly dial: (rank: number) => void,
  ) {
    this.channels = Array.from({ length: size }, () => ({ waiting: [] }));
  }

  attach(rank: number, call: ExchangeCall): void {
    if (this.failure || this.channels[rank].call) call.close();
    else this.channels[rank].call = call;
    this.changes.emit("change");
  }

  receive(rank: number, frame: ExchangeFrame): void {
    if (this.channels[rank].waiting.push(frame) > MAX_WAITING_FRAMES) this.close("a member ran ahead of its group");
    this.changes.emit("change");
  }

  async exchange(exchange: Exchange): Promise<Float32Array[]> {
    // Not sooner, since the others may still be loading.
    if (!this.hasDialled) for (let rank = this.rank + 1; rank < this.channels.length; rank++) this.dial(rank);
    this.hasDialled = true;
    if (exchange.kind === "sum") return [await this.allReduce(exchange.values)];
    if (exchange.kind === "gather" && this.rank === 0) return this.fromEach(exchange.values);
    if (exchange.kind === "gather") await this.send(0, exchange.values);
    else await this.sendToAll(stackHidden(exchange.chunks), exchange.chunks.map(wireChunkOf));
    return [];
  }

  /** For any member but the first: the run that the first starts next. */
  async nextRun(settings: RunnerSettings): Promise<Chunk[]> {
    const { chunks, values } = await this.until(() => this.channels[0].waiting.shift());
    return chunksOf(chunks, decodeFloats(values, "F32"), settings);
  }

  /** Whatever is waiting for another member fails, and so does every later exchange. */
  close(reason: string): void {
    this.failure ??= new RingletError("unavailable", reason);
    for (const { call } of this.channels) call?.close();
    this.changes.emit("change");
  }

  /** Of many values, each member adds up one piece and hands that round, so that its links carry them only twice. */
  private async allReduce(values: Float32Array): Promise<Float32Array> {
    const members = this.channels.length;
    if (members === 2 || values.length <= MOST_SENT_WHOLE) {
      await this.sendToAll(values);
      return addUp(await this.fromEach(values));
    }
    const cut = (rank: number): number => Math.floor((values.length * rank) / members);
    const pieces = this.channels.map((_, rank) => values.subarray(cut(rank), cut(rank + 1)));
    await Promise.all(pieces.map((piece, rank) => this.send(rank, piece)));
    const own = addUp(await this.fromEach(pieces[this.rank]));
    await this.sendToAll(own);
    return joinFloats(await this.fromEach(own));
  }

  private async sendToAll(values: Float32Array, chunks?: GroupChunk[]): Promise<void> {
    await Promise.all(this.channels.map((_, rank) => this.send(rank, values, chunks)));
  }

  /** It is waited for, since nothing more of a frame would leave once the next segment had begun. */
  private async send(to: number, values: Float32Array, chunks: GroupChunk[] = []): Promise<void> {
    if (to === this.rank) return;
    const call = await this.until(() => this.channels[to].call);
    await call.send({ chunks, values: bytesOf(values) });
  }

  private async fromEach(own: Float32Array): Promise<Float32Array[]> {
    const all: Float32Array[] = [];
    for (const [rank, { waiting }] of this.channels.entries()) {
      all.push(rank === this.rank ? own : decodeFloats((await this.until(() => waiting.shift())).values, "F32"));
    }
    return all;
  }

  private async until<T>(find: () => T | undefined): Promise<T> {
    while (!this.failure) {
      const found = find();
      if (found) return found;
      await new Promise((resolve) => this.changes.once("change", resolve));
    }
    throw this.failure;
  }
}
