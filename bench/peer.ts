// Ringlet against llama.cpp, at equal bits and threads.
import { execSync } from "node:child_process";
import { cpSync, existsSync, renameSync } from "node:fs";
import { join } from "node:path";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { workOf } from "../shared/model/footprint.js";
import { RESCORED_LOGITS } from "../shared/model/integer-levels.js";
import { layoutOf, type Quant } from "../shared/model/layout.js";
import type { Slab } from "../shared/model/slab-formats.js";
import { unitsOf } from "../shared/model/weights.js";
import { sum } from "../shared/sum.js";
import { measureBandwidth } from "./bandwidth.js";
import { compare, contextFor, DECODE, speedScenarios } from "./compare.js";
import { bytesAs, type GgufQuant } from "./ggml-blocks.js";
import { headTypeFor, writeGguf } from "./gguf.js";
import { open } from "./models.js";
import { CACHE, contender, ROOT, Server, serve } from "./processes.js";
import { median, printTable } from "./stats.js";

const STREAMS = 8;
const PEER = join(CACHE, "bench/peer");
/** Of the peer's optional packages, only this machine's CPU build is wanted. */
const BINARIES: Record<string, string> = {
  "linux x64": "linux-x64",
  "linux arm64": "linux-arm64",
  "darwin arm64": "mac-arm64-metal",
  "win32 x64": "win-x64",
};

function installPeer(): void {
  cpSync(join(ROOT, "bench/peer"), PEER, { recursive: true });
  if (existsSync(join(PEER, "node_modules/@node-llama-cpp"))) return;
  const binary = `@node-llama-cpp/${BINARIES[`${process.platform} ${process.arch}`]}@3.21.1`;
  execSync(`npm install --ignore-scripts --omit=optional --no-audit --no-fund ${binary}`, {
    cwd: PEER,
    stdio: "inherit",
  });
}

async function ggufFor(model: OpenModel, quant: GgufQuant): Promise<string> {
  const path = join(CACHE, "bench", `${model.manifest.fingerprint}.${quant}.gguf`);
  if (existsSync(path)) return path;
  await writeGguf(model, quant, `${path}.partial`);
  renameSync(`${path}.partial`, path);
  return path;
}

function bytesReadForOneToken({ format, rows, parts, weight: { stack } }: Slab): number {
  const sizes = parts.map(({ bytes }) => bytes);
  if (format === "rescored") return sum(sizes.slice(0, 2)) + (sum(sizes.slice(2)) * RESCORED_LOGITS) / rows;
  return sum(sizes) * (stack ? stack.active / stack.experts : 1);
}

export interface PeerOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly depth: number;
  readonly rounds: number;
}

export async function againstPeer(reference: string, { quant, threads, depth, rounds }: PeerOptions): Promise<void> {
  const context = contextFor(depth);
  installPeer();
  const model = await open(reference);
  const peerQuant = quant === "int4" ? "Q4_0" : "Q8_0";
  const gguf = await ggufFor(model, peerQuant);
  await model.close();
  const contenders = [
    await serve(
      `Ringlet ${quant}`,
      reference,
      "--quant",
      quant,
      "--threads",
      threads,
      "--no-drafts",
      "--context",
      context,
      "--kv-tokens",
      STREAMS * context,
    ),
    await contender(`llama.cpp ${peerQuant}`, new Server(join(PEER, "server.js"), [gguf, threads, STREAMS, context])),
  ];
  console.log(`llama.cpp: ${await contenders[1].server.printed(/(CPU ?:.*)/)}`);
  const decode = (await compare(contenders, speedScenarios(STREAMS, depth), rounds)).get(DECODE) ?? [];
  await Promise.all(contenders.map(({ server }) => server.stop()));

  const { spec } = model;
  const units = unitsOf(spec, { start: 0, end: spec.layers }).filter((unit) => unit !== "embedding");
  const weights = sum(units.map((unit) => workOf(spec, unit)));
  const head = workOf(spec, "head");
  const peerBytes = bytesAs(headTypeFor(peerQuant, spec.hidden), head) + bytesAs(peerQuant, weights - head);
  const slabs = units.flatMap((unit) => layoutOf(model, unit, { quant, kernels: "cpu" }).slabs);
  const bytes = [sum(slabs.map(bytesReadForOneToken)), peerBytes];
  const bandwidth = await measureBandwidth(threads);
  printTable(
    ["", ...contenders.map(({ name }) => name)],
    [
      ["Bits per weight", ...bytes.map((own) => ((8 * own) / weights).toFixed(2))],
      [
        `Decode as a share of ${(bandwidth / 1e9).toFixed(1)} GB/s`,
        ...bytes.map((own, index) => `${Math.round((100 * own * median(decode[index])) / bandwidth)}%`),
      ],
    ],
  );
}
