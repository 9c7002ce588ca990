// The longest pause that streams see when one of three nodes is lost, against the least that a replay could take.
import { setMaxListeners } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { counted } from "../shared/format.js";
import type { Quant } from "../shared/model/layout.js";
import { randomPrompt, timed } from "./load.js";
import { CACHE, type Contender, contender, ringlet, topologyAt } from "./processes.js";
import { printTable } from "./stats.js";

const PROMPT_TOKENS = 256;
/** The node is lost once every stream has this many tokens. */
const FAULT_AT_TOKEN = 4;
/** More than any stream gets to, since the run ends when all have recovered. */
const MAX_TOKENS = 1024;
/** The pause may be this many times the time to prefill every stream again, plus the time to replan. */
const TARGET_FACTOR = 1.5;

interface Scenario {
  readonly fault: "Killed" | "Frozen";
  readonly streams: number;
  readonly prefetch: boolean;
}

const SCENARIOS: readonly Scenario[] = [
  { fault: "Killed", streams: 16, prefetch: true },
  { fault: "Frozen", streams: 16, prefetch: true },
  { fault: "Killed", streams: 1, prefetch: true },
  { fault: "Killed", streams: 1, prefetch: false },
];

interface Recovery {
  readonly pauseMs: number;
  /** From the fault until the ring served again, so noticing it is included. */
  readonly replanMs: number;
  readonly prefillMs: number;
}

/** Calls `interrupt` in the middle of the streams. Times are Unix milliseconds, as those of the ring's events are. */
async function streamThroughFault(target: Contender, streams: number, interrupt: () => void): Promise<Recovery> {
  const done = new AbortController();
  setMaxListeners(0, done.signal);
  const times: number[][] = Array.from({ length: streams }, () => []);
  let failure: unknown;
  const running = times.map((own) => {
    const body = { prompt: randomPrompt(PROMPT_TOKENS), max_tokens: MAX_TOKENS };
    return timed(target, body, done.signal, () => own.push(Date.now())).catch((error) => (failure ??= error));
  });
  async function until<T>(look: () => T | Promise<T>, everyMs: number): Promise<NonNullable<T>> {
    for (; !failure; await sleep(everyMs)) {
      const seen = await look();
      if (seen) return seen;
    }
    throw failure;
  }

  await until(() => times.every((own) => own.length >= FAULT_AT_TOKEN), 5);
  const faultMs = Date.now();
  interrupt();
  const { time: readyMs } = await until(
    async () => (await topologyAt(target.url)).events.find(({ kind, time }) => kind === "ready" && time > faultMs),
    250,
  );
  // Two tokens each, so that a stream which recovers and then waits again is seen to.
  await until(() => times.every((own) => own.filter((time) => time > readyMs).length >= 2), 20);
  done.abort();
  await Promise.all(running);
  const gapsMs = times.flatMap((own) => own.slice(1).flatMap((time, at) => (time > faultMs ? time - own[at] : [])));

  const startedMs = Date.now();
  const lengths = times.map((own) => PROMPT_TOKENS + own.filter((time) => time < readyMs).length);
  await Promise.all(lengths.map((length) => timed(target, { prompt: randomPrompt(length), max_tokens: 1 })));
  return { pauseMs: Math.max(...gapsMs), replanMs: readyMs - faultMs, prefillMs: Date.now() - startedMs };
}

async function recover(model: string, quant: Quant, { fault, streams, prefetch }: Scenario): Promise<Recovery> {
  mkdirSync(CACHE, { recursive: true });
  const folder = mkdtempSync(join(CACHE, "recovery-"));
  const ports = ["--port", 0, "--ring-port", 0];
  const gateway = ringlet(
    "gateway",
    model,
    "--quant",
    quant,
    ...ports,
    "--min-nodes",
    3,
    "--no-drafts",
    "--cache-dir",
    CACHE,
  );
  const ring = await gateway.printed(/Nodes join at (\S+)/);
  // A cache for each node, as on separate machines.
  const flags = ["--join", ring, "--device", "cpu", "--threads", 1, ...(prefetch ? [] : ["--no-prefetch"])];
  const nodes = ["a", "b", "c"].map((name) =>
    ringlet("node", ...flags, "--name", name, "--cache-dir", join(folder, name)),
  );
  try {
    const target = await contender("ring", gateway);
    await (prefetch ? Promise.all(nodes.map((node) => node.printed(/(are on disk)/))) : sleep(1000));
    return await streamThroughFault(target, streams, () =>
      nodes[1].child.kill(fault === "Killed" ? "SIGKILL" : "SIGSTOP"),
    );
  } finally {
    await Promise.all([gateway, ...nodes].map((server) => server.stop()));
    rmSync(folder, { recursive: true });
  }
}

function targetMs({ prefillMs, replanMs }: Recovery): number {
  return TARGET_FACTOR * prefillMs + replanMs;
}

export async function measureRecovery(model: string, quant: Quant, rounds: number): Promise<void> {
  const rows: (string | number)[][] = [];
  for (const scenario of SCENARIOS) {
    const runs: Recovery[] = [];
    for (let round = 0; round < rounds; round++) runs.push(await recover(model, quant, scenario));
    const [worst] = runs.toSorted((a, b) => b.pauseMs / targetMs(b) - a.pauseMs / targetMs(a));
    rows.push([
      scenario.fault,
      scenario.streams,
      scenario.prefetch ? "Fetched ahead" : "Cold",
      ...[worst.prefillMs, worst.replanMs, targetMs(worst), worst.pauseMs].map((ms) => `${(ms / 1000).toFixed(1)} s`),
      worst.pauseMs <= targetMs(worst) ? "Met" : "Missed",
    ]);
  }
  const headings = ["Streams", "Layers", "Prefill again", "Replan", "Target", "Worst pause", ""];
  printTable([`Worst of ${counted(rounds, "round")}`, ...headings], rows);
}
