// One member's links to the rest of its tensor-parallel group, for one epoch, and the all-reduce over them.
import { RingletError } from "../../shared/errors.js";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import type { ExchangeFrame, GroupChunk } from "../../shared/generated/node_service.js";
import type { Link } from "../../shared/wire/link.js";
import type { Chunk, Exchange } from "../backends/backend.js";
import { joinFloats, stackHidden } from "../backends/tensors.js";

/** Up to this many values, one crossing of the links is quicker than two that carry less. */
const MOST_SENT_WHOLE = 2 ** 15;
/** A member cannot go on without the others, so it is never more than a few frames ahead. */
const MAX_WAITING_FRAMES = 8;

interface Channel {
  /** Absent in the member's own place. */
  readonly link?: Link<ExchangeFrame>;
  readonly waiting: ExchangeFrame[];
  sent: number;
  received: number;
  wake?: () => void;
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

export class GroupLinks {
  private readonly channels: readonly Channel[];
  private open = true;

  /** `links` has one for each member, and a gap at `rank`. */
  constructor(
    private readonly epoch: number,
    readonly rank: number,
    links: readonly (Link<ExchangeFrame> | undefined)[],
  ) {
    this.channels = links.map((link) => ({ link, waiting: [], sent: 0, received: 0 }));
  }

  /** Throws if the frame is not the next from one of the others. */
  receive(frame: ExchangeFrame): void {
    const channel = this.channels.at(frame.rank);
    if (!channel?.link || frame.number !== channel.received || channel.waiting.length === MAX_WAITING_FRAMES) {
      throw new Error(`frame ${frame.number} of member ${frame.rank} is out of order`);
    }
    channel.received++;
    channel.waiting.push(frame);
    channel.wake?.();
  }

  async exchange(exchange: Exchange): Promise<Float32Array[]> {
    if (exchange.kind === "sum") return [await this.allReduce(exchange.values)];
    if (exchange.kind === "gather" && this.rank === 0) return this.fromEach(exchange.values);
    if (exchange.kind === "gather") this.send(0, exchange.values);
    else this.sendToAll(stackHidden(exchange.chunks), exchange.chunks.map(wireChunkOf));
    return [];
  }

  /** For any member but the first: the run that the first starts next. */
  async nextRun(): Promise<{ chunks: GroupChunk[]; hidden: Float32Array }> {
    const { chunks, values } = await this.nextFrom(0);
    return { chunks, hidden: decodeFloats(values, "F32") };
  }

  /** Whatever is waiting for another member fails. */
  close(): void {
    this.open = false;
    for (const { link, wake } of this.channels) {
      link?.close();
      wake?.();
    }
  }

  /** Of many values, each member adds up one piece and hands that round, so that its links carry them only twice. */
  private async allReduce(values: Float32Array): Promise<Float32Array> {
    const members = this.channels.length;
    if (members === 2 || values.length <= MOST_SENT_WHOLE) {
      this.sendToAll(values);
      return addUp(await this.fromEach(values));
    }
    const cut = (rank: number): number => Math.floor((values.length * rank) / members);
    const pieces = this.channels.map((_, rank) => values.subarray(cut(rank), cut(rank + 1)));
    for (const [rank, piece] of pieces.entries()) this.send(rank, piece);
    const own = addUp(await this.fromEach(pieces[this.rank]));
    this.sendToAll(own);
    return joinFloats(await this.fromEach(own));
  }

  private sendToAll(values: Float32Array, chunks?: GroupChunk[]): void {
    for (const rank of this.channels.keys()) this.send(rank, values, chunks);
  }

  private send(to: number, values: Float32Array, chunks: GroupChunk[] = []): void {
    const channel = this.channels[to];
    channel.link?.send({ epoch: this.epoch, rank: this.rank, number: channel.sent++, chunks, values: bytesOf(values) });
  }

  private async fromEach(own: Float32Array): Promise<Float32Array[]> {
    const all: Float32Array[] = [];
    for (const rank of this.channels.keys()) {
      all.push(rank === this.rank ? own : decodeFloats((await this.nextFrom(rank)).values, "F32"));
    }
    return all;
  }

  private async nextFrom(rank: number): Promise<ExchangeFrame> {
    const channel = this.channels[rank];
    while (this.open) {
      const frame = channel.waiting.shift();
      if (frame) return frame;
      await new Promise<void>((resolve) => (channel.wake = resolve));
    }
    throw new RingletError("precondition", "the node's group changed during the call");
  }
}
