// A node's real Membership, stages and Executor, between a pretend network and pretend workers that keep real page tables.

import { Membership } from "../../node/cluster/membership.js";
import { Executor } from "../../node/stage/executor.js";
import { GroupLinks } from "../../node/stage/group-links.js";
import { parseDevice } from "../../shared/devices.js";
import { fractionOf } from "../../shared/model/portion.js";
import { attend, draw, LAYERS, POISON, saltOf, score } from "./simulated-model.js";

/** Hidden states travel as float32, which holds half of a 32-bit state exactly. */
const toHidden = (states) => Float32Array.from(states.flatMap((state) => [state >>> 16, state & 0xffff]));
const stateAt = (hidden, row) => hidden[2 * row] * 0x10000 + hidden[2 * row + 1];

class SimulatedWorker {
  alive = true;
  readonly rssBytes = 0;
  /** What it holds in memory now. */
  settings;
  /** Never cleared, so that a page read before it is written gives a wrong answer. */
  private readonly pool = new Map();
  private readonly interruptions = new Set();
  private busyUntilMs = 0;
  group;

  constructor(
    private readonly node,
    private readonly sim,
  ) {}

  async load(wanted) {
    await this.turn(50 * this.sim.random() + this.node.loadMsOf(wanted));
    if (!this.node.hasRoomFor(wanted)) throw new Error("failed to allocate the KV pool");
    this.settings = wanted;
  }

  async unload() {
    await this.turn(5 * this.sim.random());
    this.settings = undefined;
  }

  /** Its memory is free only a little later, so a load that does not wait for that finds it still in use. */
  async end() {
    this.alive = false;
    this.leaveGroup();
    for (const interrupt of this.interruptions) interrupt(new Error("the worker was ended"));
    await this.sim.sleep(20 * this.sim.random());
    this.settings = undefined;
  }

  /** Its real links, over the pretend network. A member that is not in the epoch, or is dead, gets nothing. */
  joinGroup({ epoch, rank, addresses }) {
    const { sim } = this;
    const links = new GroupLinks(rank, addresses.length, () => {});
    this.group = { epoch, links };
    for (const [to, peer] of addresses.entries()) {
      const channel = sim.channel(0);
      const toPeer = (act) =>
        channel(() => {
          const worker = sim.nodeAt(peer).workers.find(({ group }) => group?.epoch === epoch);
          if (worker && to !== rank) act(worker.group.links);
        });
      links.attach(to, {
        send: async (frame) => toPeer((theirs) => theirs.receive(rank, frame)),
        close: () => toPeer((theirs) => theirs.close("the peer closed the link")),
      });
    }
  }

  leaveGroup() {
    const { group } = this;
    this.group = undefined;
    group?.links.close("it left its group");
  }

  async follow() {
    const { links } = this.group;
    while (true) await this.run(await links.nextRun(this.settings), links);
  }

  async runStep(sequences, hidden) {
    if (sequences.some(({ tokens }) => tokens.includes(POISON))) this.node.die(5);
    const inputs = hidden ?? toHidden(sequences.flatMap(({ tokens }) => tokens));
    let end = 0;
    const chunks = sequences.map(({ position, pages, tokens: { length } }) => {
      end += 2 * length;
      return { position, pages, tokens: length, logitRows: 0, hidden: inputs.slice(end - 2 * length, end) };
    });
    const { links } = this.group ?? {};
    await links?.exchange({ kind: "start", chunks });
    const states = await this.run(chunks, links);
    let row = 0;
    const outputs = sequences.map(({ tokens }) => tokens.map(() => stateAt(states, row++)));
    if (this.settings.layers.end < LAYERS)
      return { hidden: toHidden(outputs.flat()), failures: sequences.map(() => "") };
    return { results: sequences.map((sequence, index) => resultOf(sequence, outputs[index])) };
  }

  /** Each member of a group gives its share of every state, so the sum is right only if all of their pages are. */
  private async run(chunks, links) {
    const { node, sim, settings } = this;
    const mishap = node.takeMishap("fail") ?? node.takeMishap("memory");
    await this.turn(
      sim.stepMsOf(
        settings,
        chunks.reduce((total, { tokens }) => total + tokens, 0),
      ),
    );
    if (mishap) throw new Error(mishap === "memory" ? "out of memory" : "a step failed");
    const states = toHidden(
      chunks.flatMap((chunk) =>
        this.compute(
          chunk,
          Array.from({ length: chunk.tokens }, (_, row) => stateAt(chunk.hidden, row)),
        ),
      ),
    );
    if (!links) return states;
    const share = fractionOf(settings.cache.model.spec.slice);
    return (await links.exchange({ kind: "sum", values: states.map((value) => value * share) }))[0];
  }

  /** Calls run one at a time. Those of a dead process never return. */
  private turn(ms) {
    const { sim, node } = this;
    this.busyUntilMs = Math.max(this.busyUntilMs, node.stalledUntilMs, sim.clock.nowMs()) + ms;
    return new Promise((resolve, reject) => {
      this.interruptions.add(reject);
      sim.clock.at(this.busyUntilMs, () => {
        this.interruptions.delete(reject);
        if (node.alive) resolve();
      });
    });
  }

  private compute({ position, pages }, inputs) {
    const { layers, pageTokens, cache } = this.settings;
    const salt = saltOf(cache.model.manifest.name);
    return inputs.map((input, row) => {
      let state = input;
      for (let layer = layers.start; layer < layers.end; layer++) {
        state = attend(layer + salt, state, position + row, (at) => {
          const key = (pages[Math.floor(at / pageTokens)] * pageTokens + (at % pageTokens)) * LAYERS + layer;
          return this.pool.get(key) ?? this.pool.set(key, { value: -1 }).get(key);
        });
      }
      return state;
    });
  }
}

function resultOf({ id, generation, sampling, targets, position, topLogprobs }, states) {
  return {
    id,
    generation,
    failure: "",
    tokens: sampling
      ? states
          .map((state, row) => draw(state, sampling.seed, position + (sampling.positionOffset ?? 0) + row + 1))
          .slice(-1 - sampling.extraRows)
      : [],
    scores: [
      ...targets.map((target, row) => ({ logprob: score(states.at(row - targets.length), target) })),
      ...(sampling && topLogprobs !== undefined ? [{ logprob: -0.3 }] : []),
    ],
  };
}

export class SimulatedNode {
  alive = true;
  /** Its workers start nothing before this. */
  stalledUntilMs = 0;
  /** Set to make the next step fail, run out of memory, or be passed on twice. */
  mishap: "fail" | "memory" | "repeat" | undefined;
  /** Set to make loading run out of memory. */
  hasRoomFor = (_wanted) => true;
  /** Set to make loading take longer. */
  loadMsOf = (_wanted) => 0;
  /** What it measures of a model, by name. Set to throw, or to take long. The default agrees with its `flops`. */
  timesOf = (_name, _spareBytes) => ({ decodeMs: 1000 / this.hello.flops, prefillMs: 250 / this.hello.flops });
  /** The models that it has been asked to measure, in order. */
  readonly measured = [];
  /** The units that it has fetched, in order. */
  readonly disk = new Set();
  /** As the gateway knows it. Each connection has a new one. */
  member;
  private readonly host;
  readonly workers = [];
  private leaving = false;
  /** Undefined while it is cut off. */
  private membership;
  private tell;
  /** What to call for each open link to or from it, if the link is cut. */
  private readonly links = new Set();

  constructor(
    private readonly sim,
    private readonly hello,
  ) {
    this.host = {
      options: { cacheDir: "", log() {}, onDevice() {} },
      hello,
      clock: sim.clock,
      threads: 1,
      choice: { device: parseDevice(hello.device), flops: hello.flops },
      executor: new Executor(sim.clock, () => this.startWorker()),
      timer: { measure: (served, spareBytes) => this.measure(served, spareBytes) },
      direct: { offer() {} },
      fetcher: { fetch: (request) => this.fetch(request) },
    };
    this.connect();
  }

  /** The settings of every range of layers that is in its memory now. */
  get loaded() {
    return this.alive ? this.workers.flatMap(({ settings }) => settings ?? []) : [];
  }

  /** The gateway finds out after `noticeMs`; a neighbour may find out first. */
  die(noticeMs) {
    this.alive = false;
    this.hangUp(noticeMs);
  }

  /** Every connection drops, and the same process joins again after `ms`. */
  disconnect(ms, noticeMs = 5) {
    if (!this.membership) return;
    this.hangUp(noticeMs);
    this.sim.clock.after(ms, () => (this.leaving ? this.die(0) : this.alive && this.connect()));
  }

  leave() {
    this.leaving = true;
    if (this.membership) this.tell({ $case: "leave", value: {} });
  }

  stall(ms) {
    this.stalledUntilMs = Math.max(this.stalledUntilMs, this.sim.clock.nowMs()) + ms;
  }

  takeMishap(kind) {
    if (this.mishap !== kind) return undefined;
    this.mishap = undefined;
    return kind;
  }

  /** Each way, on every link that it has. */
  private get delayMs() {
    return (this.hello.gatewayMs ?? 0) / 2;
  }

  private startWorker() {
    const worker = new SimulatedWorker(this, this.sim);
    this.workers.push(worker);
    return worker;
  }

  private connect() {
    const { sim, hello } = this;
    const [down, up] = [sim.channel(this.delayMs), sim.channelToGateway(this.delayMs)];
    const earlier = this.member;
    const obey = (order) => (order.$case === "dismiss" ? this.die(1) : membership.obey(order));
    const member = {
      ...hello,
      send: (order) => down(() => this.membership === membership && obey(order)),
      openLink: (onBroken) => this.openLinkFrom(undefined, (why) => sim.onGateway(() => onBroken(why))),
    };
    const tell = (message) => this.membership === membership && up(() => sim.cluster.receive(member, message));
    const uplink = {
      send: tell,
      routeTo: () => ({}),
      checkNext: async (next) => {
        await sim.sleep(3 * sim.random());
        if (!sim.nodeAt(next).membership || sim.unreachable(hello.id, next.id)) throw new Error("nothing answers");
      },
      addressOf: (peer) => peer,
      watchMember: (peer, onBroken) => sim.nodeAt(peer).openLinkFrom(this, onBroken),
      timeLink: async (peer) => ({
        instance: peer.instance,
        delayMs: 0.1 + this.delayMs + sim.nodeAt(peer).delayMs,
        byteMs: 0,
      }),
      openOutlet: (_model, next, onBroken) =>
        next ? { steps: sim.nodeAt(next).openLinkFrom(this, onBroken) } : { results: this.openResultLink() },
    };
    const membership = new Membership(this.host, uplink, { prefetch: true, narrate() {} });
    Object.assign(this, { member, membership, tell });
    sim.onGateway(() => {
      if (earlier) sim.cluster.lose(earlier, "connected again");
      sim.cluster.join(member);
    });
  }

  private hangUp(noticeMs) {
    const { sim, member, membership } = this;
    if (!membership) return;
    this.membership = undefined;
    membership.close();
    sim.clock.after(noticeMs, () => sim.onGateway(() => sim.cluster.lose(member, "was lost")));
    for (const cut of this.links) sim.clock.after(2 * noticeMs * sim.random(), cut);
    this.links.clear();
  }

  /** What was sent before a link closed still arrives, so steps turn up long after their epoch has ended. */
  private openLinkFrom(sender, onBroken) {
    const channel = this.sim.channel(this.delayMs + (sender?.delayMs ?? 0));
    let open = true;
    let received = Promise.resolve();
    const cut = () => open && onBroken("the connection was reset");
    if (this.membership) this.links.add(cut);
    else this.sim.clock.after(1, cut);
    // As over gRPC, a frame is read once the one before it has been dealt with.
    const deliver = ({ step, tensor }) => {
      received = received.then(() => this.membership?.receiveStep(step, tensor)).catch(this.sim.fail);
    };
    const send = (frame) => {
      if (!open) return;
      if (!sender) this.sim.steps.push(frame.step);
      const copy = sender ? frame : structuredClone(frame);
      channel(() => deliver(copy));
      sender?.maybeRepeat(() => deliver(copy));
    };
    const close = () => {
      open = false;
      this.links.delete(cut);
    };
    return { send, close };
  }

  private openResultLink() {
    const { sim } = this;
    const channel = sim.channelToGateway(this.delayMs);
    let open = true;
    const send = (result) => {
      if (!open) return;
      channel(() => sim.cluster.receiveResult(result));
      this.maybeRepeat(() => sim.onGateway(() => sim.cluster.receiveResult(result)));
    };
    return { send, close: () => (open = false) };
  }

  private maybeRepeat(deliver) {
    if (this.takeMishap("repeat")) this.sim.clock.after(3000 * this.sim.random(), deliver);
  }

  private async measure({ model }, spareBytes) {
    this.measured.push(model.manifest.name);
    await this.sim.sleep(20);
    return this.timesOf(model.manifest.name, spareBytes);
  }

  private async fetch({ units, signal }) {
    await this.sim.sleep(100 * this.sim.random());
    signal.throwIfAborted();
    for (const unit of units) this.disk.add(unit);
  }
}
