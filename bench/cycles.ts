// Whether unloading a model gives its memory back.
import { setTimeout as sleep } from "node:timers/promises";
import type { Quant } from "../shared/model/layout.js";
import { CACHE, ringlet, type Server, totalUsage } from "./processes.js";
import { median, mib, printTable } from "./stats.js";

const CYCLES = 50;
const SHOWN_CYCLES = [1, 2, 10, 20, 30, 40, 50];
const NAME = "cycled";
/** An unload is answered once the node has been told, which is a moment before the memory is free. */
const SETTLE_MS = 300;

async function post(url: string, body: object): Promise<void> {
  const response = await fetch(url, { method: "POST", body: JSON.stringify(body) });
  const text = await response.text();
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${text}`);
}

function rssMib(server: Server): number {
  return mib(totalUsage(server.usage()).rssBytes);
}

/** A gateway cannot unload its only model, so one copy stays while a second comes and goes. */
export async function measureCycles(model: string, quant: Quant): Promise<void> {
  const gateway = ringlet("gateway", model, "--quant", quant, "--port", 0, "--ring-port", 0, "--cache-dir", CACHE);
  const url = await gateway.printed(/API at (http:\S+)\/v1/);
  const ring = `127.0.0.1:${await gateway.printed(/Nodes join at \S+:(\d+)/)}`;
  const node = ringlet("node", "--join", ring, "--cache-dir", CACHE, "--device", "cpu", "--no-prefetch");
  await node.printed(/(holding layers)/);
  const complete = (name?: string): Promise<void> =>
    post(`${url}/v1/completions`, { model: name, prompt: "Once upon a time", max_tokens: 8 });
  await complete();

  const rows: (string | number)[][] = [["Before", "", rssMib(node), rssMib(gateway)]];
  const loadsMs: number[] = [];
  for (let cycle = 1; cycle <= CYCLES; cycle++) {
    const startedMs = performance.now();
    await post(`${url}/models/load`, { model, name: NAME, quant });
    loadsMs.push(performance.now() - startedMs);
    await complete(NAME);
    const loadedMib = rssMib(node);
    await post(`${url}/models/unload`, { model: NAME });
    await sleep(SETTLE_MS);
    if (SHOWN_CYCLES.includes(cycle)) rows.push([cycle, loadedMib, rssMib(node), rssMib(gateway)]);
  }
  printTable(["Cycle", "Node, loaded (MiB)", "Node, unloaded (MiB)", "Gateway, unloaded (MiB)"], rows);
  console.log(`A load took ${Math.round(median(loadsMs))} ms (median).`);
  await Promise.all([node.stop(), gateway.stop()]);
}
