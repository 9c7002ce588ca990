// A worker's place in a tensor-parallel group, for one epoch. The worker owns its links, because passing each partial
// sum through the node's own process would cost more than the group gains.
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../shared/errors.js";
import type { Address } from "../../shared/wire/address.js";
import type { Security } from "../../shared/wire/channel.js";
import { acceptExchange, type ExchangeListener, startExchange } from "../../shared/wire/exchange-call.js";
import { dialWorker, welcome } from "../../shared/wire/handover.js";
import type { Chunk, Exchange, RunnerSettings } from "../backends/backend.js";
import { GroupLinks } from "./group-links.js";

/** The other members are seldom further behind than this, and a core that has gone to sleep takes long to wake. */
const POLL_FOR_MS = 3;
/** A direct call may come while another member is still loading. */
const DIAL_FOR_MS = 20_000;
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

export class GroupMember {
  private readonly links: GroupLinks;
  private readonly beats: NodeJS.Timeout;
  private readonly runsMs: number[] = [];
  private hasLeft = false;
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
    const untilMs = performance.now() + POLL_FOR_MS;
    const poll = (): void => {
      if (this.waitedBeats !== undefined && performance.now() < untilMs) setImmediate(poll);
    };
    poll();
    const answer = await this.links.exchange(exchange);
    this.waitedBeats = undefined;
    return answer;
  }

  /** Does whatever runs the first member starts, until one fails or the group ends. */
  async follow(settings: RunnerSettings, run: (chunks: readonly Chunk[]) => Promise<void>): Promise<never> {
    while (true) {
      const chunks = await this.links.nextRun(settings);
      const startedMs = performance.now();
      await run(chunks);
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
    this.hasLeft = true;
    clearInterval(this.beats);
    this.links.close("the node's group changed during the call");
  }

  private async dial(rank: number): Promise<void> {
    const { addresses, epoch, security } = this.setup;
    const untilMs = performance.now() + DIAL_FOR_MS;
    while (!this.hasLeft) {
      try {
        const socket = await dialWorker(addresses[rank], epoch, this.setup.rank);
        return this.links.attach(rank, startExchange(socket, security, this.listenerFor(rank)));
      } catch (error) {
        if (performance.now() > untilMs) return this.links.close(messageOf(error));
      }
      await sleep(BEAT_MS);
    }
  }

  private listenerFor(rank: number): ExchangeListener {
    return { onFrame: (frame) => this.links.receive(rank, frame), onEnd: (reason) => this.links.close(reason) };
  }
}
