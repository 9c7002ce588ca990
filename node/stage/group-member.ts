// A worker's place in a tensor-parallel group, for one epoch. The worker owns its links, because passing each partial
// sum through the node's own process would cost more than the group gains.
import type { Socket } from "node:net";
import { STEP_LIMITS } from "../../shared/devices.js";
import { invalid, messageOf } from "../../shared/errors.js";
import type { GroupChunk } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import type { Address } from "../../shared/wire/address.js";
import type { Security } from "../../shared/wire/channel.js";
import { acceptExchange, type ExchangeListener, startExchange } from "../../shared/wire/exchange-call.js";
import { dialWorker, welcome } from "../../shared/wire/handover.js";
import type { Chunk, Exchange, RunnerSettings } from "../backends/backend.js";
import { GroupLinks } from "./group-links.js";

const BEAT_MS = 500;
/** The nodes notice a lost or hung member far sooner. This ends a wait on a link that has stalled alone. */
const MOST_WAIT_BEATS = 600_000 / BEAT_MS;

export interface GroupSetup {
  readonly epoch: number;
  readonly rank: number;
  /** The node ports of all the members. */
  readonly addresses: readonly Address[];
  readonly security: Security;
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
  let end = 0;
  return given.map(({ windowPages, coordinates, ...chunk }) => {
    end += chunk.tokens * width;
    return {
      ...chunk,
      windowPages: windowPages.length > 0 ? windowPages : undefined,
      coordinates: coordinates.length > 0 ? coordinates : undefined,
      hidden: hidden.subarray(end - chunk.tokens * width, end),
    };
  });
}

export class GroupMember {
  private readonly links: GroupLinks;
  private readonly beats: NodeJS.Timeout;
  private readonly runsMs: number[] = [];
  /** Undefined between exchanges. */
  private waitedBeats: number | undefined;

  /** `onBeat` is called for as long as the worker has not hung, with the times of the runs that it has followed. */
  constructor(
    private readonly setup: GroupSetup,
    onBeat: (runsMs: number[]) => void,
  ) {
    this.links = new GroupLinks(setup.rank, setup.addresses.length, (rank) => void this.dial(rank));
    this.beats = setInterval(() => {
      onBeat(this.runsMs.splice(0));
      if (this.waitedBeats !== undefined && ++this.waitedBeats > MOST_WAIT_BEATS)
        this.links.close("a member stopped answering");
    }, BEAT_MS);
  }

  async exchange(exchange: Exchange): Promise<Float32Array[]> {
    this.waitedBeats = 0;
    const answer = await this.links.exchange(exchange);
    this.waitedBeats = undefined;
    return answer;
  }

  /** Does whatever runs the first member starts, until one fails or the group ends. */
  async follow(settings: RunnerSettings, run: (chunks: readonly Chunk[]) => Promise<void>): Promise<never> {
    while (true) {
      const { chunks, hidden } = await this.links.nextRun();
      const startedMs = performance.now();
      await run(chunksOf(chunks, hidden, settings));
      this.runsMs.push(performance.now() - startedMs);
    }
  }

  /** A connection from what says that it is an earlier member. */
  async accept(rank: number, socket: Socket): Promise<void> {
    socket.on("error", () => {});
    acceptExchange(await welcome(socket), this.setup.security, this.listenerFor(rank), (call) =>
      this.links.attach(rank, call),
    );
  }

  leave(): void {
    clearInterval(this.beats);
    this.links.close("the node's group changed during the call");
  }

  private async dial(rank: number): Promise<void> {
    const { addresses, epoch, security } = this.setup;
    try {
      const socket = await dialWorker(addresses[rank], epoch, this.setup.rank);
      this.links.attach(rank, startExchange(socket, security, this.listenerFor(rank)));
    } catch (error) {
      this.links.close(messageOf(error));
    }
  }

  private listenerFor(rank: number): ExchangeListener {
    return { onFrame: (frame) => this.links.receive(rank, frame), onEnd: (reason) => this.links.close(reason) };
  }
}
