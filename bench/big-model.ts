// Serves a 7B-shaped model on nodes none of which could hold it, and prints what each one fetched and used.
// Run with `node dist/bench/big-model.js`. It reads /proc, so it needs Linux, and 21 GB of disk and 9 GB of memory.
import { once } from "node:events";
import { createReadStream, existsSync, mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { pipeline } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { formatLayers } from "../shared/model/layers.js";
import { sum } from "../shared/sum.js";
import { CLI, Server, topologyAt, totalUsage } from "./processes.js";
import { LLAMA2_7B, writeSyntheticModel } from "./synthetic-model.js";

/** Uneven, so that one shard passes 4 GiB, where 32-bit sizes and offsets would break. */
const MEMORY_LIMITS = { a: "1.5G", b: "6.5G", c: "1.5G" };
const CONTEXT_TOKENS = 512;
const START_TIMEOUT_MS = 30 * 60_000;

const completionSchema = z.object({
  choices: z.tuple([z.object({ text: z.string() })]),
  usage: z.object({ prompt_tokens: z.int(), completion_tokens: z.int() }),
});

/** A stand-in for the hub. Each process has its own, so that what it fetches is counted from outside. */
class CountingHub {
  sentBytes = 0;
  private readonly server: ReturnType<typeof createServer>;

  constructor(folder: string) {
    this.server = createServer((request, response) => {
      const path = join(folder, basename(request.url ?? ""));
      const range = /^bytes=(\d+)-(\d+)$/.exec(request.headers.range ?? "");
      if (!range || !existsSync(path)) return void response.writeHead(404).end();
      const { size } = statSync(path);
      const [start, end] = [Number(range[1]), Math.min(Number(range[2]), size - 1)];
      response.writeHead(206, { "x-repo-commit": "0".repeat(40), "content-range": `bytes ${start}-${end}/${size}` });
      const body = createReadStream(path, { start, end, highWaterMark: 2 ** 20 });
      body.on("data", (chunk) => (this.sentBytes += chunk.length));
      pipeline(body, response, () => {});
    });
  }

  async listen(): Promise<string> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${z.object({ port: z.int() }).parse(this.server.address()).port}`;
  }
}

interface Member {
  readonly name: string;
  readonly hub: CountingHub;
  readonly cacheDir: string;
  readonly server: Server;
}

const root = mkdtempSync(join(tmpdir(), "ringlet-big-model-"));
const modelFolder = join(root, "model");
const members: Member[] = [];

async function start(name: string, args: string[]): Promise<Member> {
  const hub = new CountingHub(modelFolder);
  const cacheDir = join(root, name);
  const env = { HF_ENDPOINT: await hub.listen(), HF_HOME: join(root, "hf"), ORT_DISABLE_TELEMETRY: "1" };
  const server = new Server(CLI, [...args, "--cache-dir", cacheDir], env);
  for (const stream of [server.child.stdout, server.child.stderr]) stream?.pipe(process.stderr);
  const member = { name, hub, cacheDir, server };
  members.push(member);
  return member;
}

async function until<T>(check: () => Promise<T | undefined>): Promise<T> {
  for (const deadline = Date.now() + START_TIMEOUT_MS; Date.now() < deadline; await sleep(250)) {
    const ended = members.find(({ server }) => server.ended);
    if (ended) throw new Error(`${ended.name} ended early`);
    const found = await check();
    if (found !== undefined) return found;
  }
  throw new Error("the ring did not start in time");
}

function cachedBytes({ cacheDir }: Member): number {
  const entries = readdirSync(cacheDir, { recursive: true, encoding: "utf8" });
  return sum(entries.map((name) => statSync(join(cacheDir, name))).map((entry) => (entry.isFile() ? entry.size : 0)));
}

const megabytes = (bytes: number): number => Math.round(bytes / 1e6);
const secondsSince = (startMs: number): string => `${((Date.now() - startMs) / 1000).toFixed(1)} s`;

async function measure(): Promise<void> {
  const modelBytes = await writeSyntheticModel(modelFolder, LLAMA2_7B);
  const startedMs = Date.now();
  const limits = Object.entries(MEMORY_LIMITS);
  const flags = `--quant int8 --context ${CONTEXT_TOKENS} --min-nodes ${limits.length} --port 0 --ring-port 0`;
  const gateway = await start("gateway", ["gateway", "synthetic/7b", ...flags.split(" ")]);
  const api = await gateway.server.printed(/API at (\S+)\n/);
  const ring = await gateway.server.printed(/Nodes join at (\S+)/);
  for (const [name, memory] of limits)
    await start(name, ["node", "--join", ring, "--name", name, "--memory", memory, "--no-prefetch"]);

  const { nodes } = await until(async () => {
    const topology = await topologyAt(api);
    if (topology.missing_bytes && topology.nodes.length === limits.length) throw new Error(topology.reason);
    return topology.state === "ready" ? topology : undefined;
  });
  console.log(`A checkpoint of ${megabytes(modelBytes)} MB was ready to serve in ${secondsSince(startedMs)}`);

  const askedMs = Date.now();
  const body = JSON.stringify({ prompt: "A ring of small machines", max_tokens: 16, temperature: 0 });
  const response = await fetch(`${api}/completions`, { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
  const { choices, usage } = completionSchema.parse(await response.json());
  const counts = `${usage.prompt_tokens} tokens in and ${usage.completion_tokens} out`;
  console.log(`${counts} in ${secondsSince(askedMs)}: ${JSON.stringify(choices[0].text)}\nSizes are in MB.`);

  const rows = members.map((member) => {
    const layers = nodes.find(({ id }) => id === member.name)?.layers;
    // A node converts in its own process and then serves from a worker, so those two peaks do not add up.
    const [own, ...workers] = member.server.usage();
    const row = {
      ...(layers && {
        "--memory": new Map(limits).get(member.name),
        layers: formatLayers(layers),
        shard: megabytes(cachedBytes(member)),
      }),
      "peak converting": megabytes(own.peakBytes),
      "peak loading and serving": megabytes(own.rssBytes + totalUsage(workers).peakBytes),
      fetched: megabytes(member.hub.sentBytes),
    };
    return [member.name, row];
  });
  console.table(Object.fromEntries(rows.reverse()));
}

// Tens of gigabytes must not outlive an interrupted run.
process.on("exit", () => rmSync(root, { recursive: true, force: true, maxRetries: 3 }));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
await measure();
process.exit();
