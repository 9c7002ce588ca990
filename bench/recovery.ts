// The longest pause that a stream sees when one of three nodes is lost.
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Quant } from "../shared/model/layout.js";
import { randomPrompt, timed } from "./load.js";
import { CACHE, contender, ringlet } from "./processes.js";
import { median, printTable } from "./stats.js";

const FAULT_AT_CHUNK = 16;

async function stallMs(model: string, quant: Quant, signal: NodeJS.Signals, prefetch: boolean): Promise<number> {
  mkdirSync(CACHE, { recursive: true });
  const folder = mkdtempSync(join(CACHE, "recovery-"));
  const gateway = ringlet(
    "gateway",
    model,
    "--quant",
    quant,
    "--port",
    0,
    "--ring-port",
    0,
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
    let chunks = 0;
    const interrupt = (): void => void (++chunks === FAULT_AT_CHUNK && nodes[1].child.kill(signal));
    const { gapsMs } = await timed(target, { prompt: randomPrompt(256), max_tokens: 48 }, undefined, interrupt);
    return Math.max(...gapsMs);
  } finally {
    await Promise.all([gateway, ...nodes].map((server) => server.stop()));
    rmSync(folder, { recursive: true });
  }
}

export async function measureRecovery(model: string, quant: Quant, rounds: number): Promise<void> {
  const rows: string[][] = [];
  for (const [fault, signal] of [
    ["Killed", "SIGKILL"],
    ["Frozen", "SIGSTOP"],
  ] as const) {
    const row: string[] = [fault];
    for (const prefetch of [true, false]) {
      const stalls: number[] = [];
      for (let round = 0; round < rounds; round++) stalls.push((await stallMs(model, quant, signal, prefetch)) / 1000);
      row.push(`${median(stalls).toFixed(1)} (${Math.max(...stalls).toFixed(1)})`);
    }
    rows.push(row);
  }
  printTable([`Stall in s: median (longest) of ${rounds}`, "Layers fetched ahead", "Cold"], rows);
}
