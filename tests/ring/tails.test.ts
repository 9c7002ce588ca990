// The pools of windows and states, under the real scheduler. Each cell holds a hash of the tokens up to its own, so a
// step that reads another sequence's cell, or a stale one, is caught.
import { describe, expect, it } from "vitest";
import { tailPlaceOf } from "../../shared/wire/tail.js";
import { seeded } from "../support/fixtures.js";
import { choicesOf, jobOf, promptOf, TimedRing } from "../support/timed-ring.js";

const PAGE = 16;
const WINDOW = { kind: "window", tokens: 100, share: 0.25 };
const STATE = { kind: "state", slotTokens: 2048 };

const mix = (hash, token) => (Math.imul(hash ^ (hash >>> 15) ^ token, 0x2c1b3c6d) + 0x9e37) >>> 0;
const cellOf = (table, position) => table[Math.floor(position / PAGE)] * PAGE + (position % PAGE);
/** Mostly a cycle, so that drafts are often right. */
const drawFrom = (hash, position) => ((hash >>> 8) % 16 > 0 ? 1 + (position % 3) : (hash >>> 12) % 50);

function replyTo(prompt, length) {
  let hash = prompt.reduce(mix, 0);
  return Array.from({ length }, (_, index) => {
    const token = drawFrom(hash, prompt.length + index);
    hash = mix(hash, token);
    return token;
  });
}

class CheckedRing extends TimedRing {
  private main = new Map();
  private tails = new Map();

  constructor(private readonly options) {
    super(options);
    this.on("down", () => [this.main, this.tails].map((pool) => pool.clear()));
  }

  answer({ id, generation, position, tokens, pages, tail, sampling, ahead }) {
    const { main, tails, options } = this;
    const { windowPages, state } = tailPlaceOf(options.tail, tail.values, position, PAGE);
    let hash = position > 0 ? main.get(cellOf(pages, position - 1)) : 0;
    if (state && position > 0 && tails.get(state.from) !== hash) throw new Error(`${id} reads a wrong state`);
    // On one node a step may be sent before its token is known.
    const drawn = tokens.map((token, row) => {
      hash = mix(hash, ahead ? drawFrom(hash, position) : token);
      main.set(cellOf(pages, position + row), hash);
      if (windowPages) tails.set(cellOf(windowPages, position + row), hash);
      return drawFrom(hash, position + row + 1);
    });
    if (state) tails.set(state.to, hash);
    for (let at = Math.max(0, position + 1 - WINDOW.tokens); windowPages && at < position + tokens.length; at++) {
      if (tails.get(cellOf(windowPages, at)) !== main.get(cellOf(pages, at)))
        throw new Error(`${id} reads a wrong page`);
    }
    return { id, generation, tokens: sampling ? drawn.slice(-1 - sampling.extraRows) : [], scores: [], failure: "" };
  }

  /** Each job's tokens so far. */
  ask(jobs, signal = new AbortController().signal) {
    return this.queue.submitAll([jobs].flat(), signal).map((events) => {
      const reply = { tokens: [], cachedTokens: 0, error: undefined };
      (async () => {
        for await (const { id, cachedTokens } of events) Object.assign(reply, { cachedTokens }).tokens.push(id);
      })().catch((error) => (reply.error = error));
      return reply;
    });
  }

  async reply(prompt, length) {
    const [reply] = this.ask(jobOf(prompt, length));
    await this.until(() => reply.tokens.length === length);
    expect(reply.tokens).toEqual(replyTo(prompt, length));
    return reply;
  }
}

describe.each([WINDOW, STATE])("a pool for each $kind", (tail) => {
  it("gives exact replies through sharing, preemption, cancelling and replay", async () => {
    const totals = { cachedTokens: 0, draftedTokens: 0, waited: 0 };
    for (let seed = 0; seed < 40; seed++) {
      const random = seeded(seed);
      const below = (n) => Math.floor(random() * n);
      const ring = new CheckedRing({ tail, nodes: 1 + (seed % 3), kvTokens: 2048 * (1 + (seed % 4)), drafts: true });
      const common = promptOf(1500, seed);
      const asked = [];
      const count = 2 + below(10);
      for (let n = 0; n < count; n++) {
        const prompt = [...common.slice(0, [0, 300, 1400, below(1500)][below(4)]), ...promptOf(1 + below(150), 99 + n)];
        const job = jobOf(prompt, 1 + below(300));
        const cancel = new AbortController();
        const startMs = below(4) * below(2000);
        const jobs = choicesOf(job, below(4) ? 1 : 2 + below(8));
        ring.clock.after(startMs, () => asked.push({ job, cancel, replies: ring.ask(jobs, cancel.signal) }));
        if (below(5) === 0) ring.clock.after(startMs + below(900), () => cancel.abort(new Error("cancelled")));
      }
      if (below(2)) ring.clock.after(below(4000), () => ring.interrupt("link"));
      await ring.until(() => {
        const { running, waiting } = ring.queue.load;
        totals.waited += Number(running > 0 && waiting > 0);
        return asked.length === count && running + waiting === 0;
      });
      await new Promise(setImmediate);
      for (const { job, cancel, replies } of asked) {
        for (const { tokens, error } of replies) {
          if (error) expect(error, `seed ${seed}`).toBe(cancel.signal.reason);
          expect(tokens, `seed ${seed}`).toEqual(replyTo(job.prompt, error ? tokens.length : job.task.maxTokens));
        }
      }
      totals.cachedTokens += ring.queue.tally.cachedTokens;
      totals.draftedTokens += ring.queue.tally.draftedTokens;
    }
    expect([totals.cachedTokens > 10_000, totals.waited > 100]).toEqual([true, true]);
    expect(totals.draftedTokens > 0).toBe(tail === WINDOW);
  });

  it.each([1, 3])("starts each turn of three chats on %i nodes where the last one ended", async (nodes) => {
    const ring = new CheckedRing({ tail, nodes, kvTokens: 32_768 });
    const chats = [0, 1, 2].map((chat) => promptOf(6000, chat));
    for (let turn = 0; turn < 4; turn++) {
      for (const chat of chats) {
        const known = chat.length - 50;
        const { tokens, cachedTokens } = await ring.reply(chat, 200);
        if (turn > 0) expect(known - cachedTokens).toBeLessThan(2 * PAGE);
        chat.push(...tokens, ...promptOf(50, 10 + turn));
      }
    }
  });

  it("resumes at the prompt when the template has rewritten its last tokens and the reply", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 8192 });
    const prompt = promptOf(3010);
    await ring.reply(prompt, 2500);
    const { cachedTokens } = await ring.reply([...prompt.slice(0, -4), ...promptOf(300, 1)], 5);
    expect(cachedTokens).toBe(2992);
  });

  it("computes a system prompt twice at most, however many chats start with it", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 8192 });
    const cached = [];
    for (let chat = 1; chat <= 5; chat++) {
      cached.push((await ring.reply([...promptOf(3200), ...promptOf(2500, chat)], 20)).cachedTokens);
    }
    expect(cached.slice(2)).toEqual([3200, 3200, 3200]);
  });

  it("keeps a long chat's tail through many short requests", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 65_536 });
    const chat = promptOf(20_000);
    const { tokens } = await ring.reply(chat, 20);
    for (let other = 1; other <= 60; other++) await ring.reply(promptOf(200, other), 200);
    expect((await ring.reply([...chat, ...tokens, 7], 5)).cachedTokens).toBeGreaterThan(19_950);
  });

  it("reads a system prompt once for requests that arrive together, more than can run", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 32_768 });
    const prompts = Array.from({ length: 20 }, (_, chat) => [...promptOf(1600), ...promptOf(40, 1 + chat)]);
    const replies = prompts.flatMap((prompt) => ring.ask(jobOf(prompt, 60)));
    await ring.until(() => replies.every(({ tokens }) => tokens.length === 60));
    expect(replies.map(({ tokens }) => tokens)).toEqual(prompts.map((prompt) => replyTo(prompt, 60)));
    expect(replies.map(({ cachedTokens }) => cachedTokens)).toEqual([0, ...Array(19).fill(1600)]);
  });

  it("does not make a cached chat wait for a request that branches from it", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 32_768 });
    const chat = promptOf(12_000);
    const { tokens } = await ring.reply(chat, 20);
    ring.ask(jobOf([...chat.slice(0, 10_000), ...promptOf(3000, 1)], 5));
    await ring.clock.advance(20);
    const askedMs = ring.clock.nowMs();
    const { cachedTokens } = await ring.reply([...chat, ...tokens, ...promptOf(50, 2)], 1);
    expect(cachedTokens).toBe(12_016);
    expect(ring.clock.nowMs() - askedMs).toBeLessThan(1500);
  });

  it("counts those that wait for it against the queue's limit", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 32_768, maxQueued: 2 });
    const fill = () => {
      for (let chat = 0; chat < 64; chat++) ring.ask(jobOf(promptOf(300, chat), 100));
    };
    expect(fill).toThrow();
    await ring.clock.advance(20);
    expect(ring.queue.load.waiting).toBeLessThanOrEqual(2);
  });

  it("lets a request in beside another's many choices", async () => {
    const ring = new CheckedRing({ tail, kvTokens: 8192 });
    const many = ring.ask(choicesOf(jobOf(promptOf(200), 400), 20));
    await ring.until(() => many[0].tokens.length > 20);
    await ring.reply(promptOf(200, 1), 5);
    expect(many[0].tokens.length).toBeLessThan(400);
  });
});

it.each([{ kind: "window", tokens: 1024, share: 0.1625 }, STATE])(
  "keeps the $kind at a turn's start through its tool calls, for a next turn that drops their reasoning",
  async (tail) => {
    const ring = new TimedRing({ tail, kvTokens: 32_768 });
    async function reply(prompt, length) {
      const [events] = ring.queue.submitAll([jobOf(prompt, length)], new AbortController().signal);
      const [all] = await Promise.all([Array.fromAsync(events), ring.until()]);
      return { tokens: all.map(({ id }) => id), cachedTokens: all[0].cachedTokens };
    }
    const question = promptOf(8056);
    let chat = question;
    for (let call = 1; call <= 25; call++) {
      const { tokens, cachedTokens } = await reply(chat, 200);
      if (call > 1) expect(chat.length - cachedTokens).toBeLessThan(300 + 2 * PAGE);
      chat = [...chat, ...tokens, ...promptOf(300, call)];
    }
    expect((await reply([...question, ...promptOf(500, 99)], 1)).cachedTokens).toBe(8048);
  },
);
