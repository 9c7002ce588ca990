// Ringlet against llama.cpp, on one GGUF file and with equal threads.
import { execSync } from "node:child_process";
import { cpSync, existsSync } from "node:fs";
import { basename, join } from "node:path";
import { isGguf } from "../shared/checkpoint/gguf/files.js";
import { formatBytes } from "../shared/format.js";
import { sourceBytes, tokenReadBytes, workOf } from "../shared/model/footprint.js";
import type { Quant } from "../shared/model/layout.js";
import { locate, type Model } from "../shared/model/manifest.js";
import type { Weight } from "../shared/model/weight-list.js";
import { unitsOf, weightsOf } from "../shared/model/weights.js";
import { sum } from "../shared/sum.js";
import { measureBandwidth } from "./bandwidth.js";
import { compare, contextFor, DECODE, speedScenarios } from "./compare.js";
import { type GgufQuant, writeGguf } from "./gguf.js";
import { madeOnce, open } from "./models.js";
import { CACHE, contender, ROOT, Server, serve, totalUsage } from "./processes.js";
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

/** For each `--quant`, the type of file that has about as many bits for a weight. */
const FILE_TYPES: Readonly<Record<Quant, GgufQuant>> = {
  auto: "Q4_K_M",
  mixed: "Q4_K_M",
  none: "Q8_0",
  int8: "Q8_0",
  int4: "Q4_0",
};

/** The file that both sides serve. */
export async function ggufFor(reference: string, quant: Quant): Promise<string> {
  if (isGguf(reference)) return reference;
  const model = await open(reference);
  const type = FILE_TYPES[quant];
  const path = await madeOnce(`${model.manifest.fingerprint}-${type}.gguf`, (file) => writeGguf(model, type, file));
  await model.close();
  return path;
}

export function servePeer(
  gguf: string,
  threads: number,
  streams: number,
  context: number,
): ReturnType<typeof contender> {
  installPeer();
  return contender("llama.cpp", new Server(join(PEER, "server.js"), [gguf, threads, streams, context]));
}

/** llama.cpp's own server, at the path `program`. A packaged build may lack this processor's kernels. */
export async function serveLlama(
  program: string,
  name: string,
  ...flags: (string | number)[]
): ReturnType<typeof contender> {
  const server = new Server(program, [...flags, "--host", "127.0.0.1", "--port", 0, "--offline"]);
  return { name, server, url: `${await server.printed(/listening on (http:\S+)/)}/v1` };
}

function fileBytesReadForOneToken({ manifest }: Model, { sources, stack }: Weight): number {
  const spans = sources.flatMap(({ tensor }) => locate(manifest, tensor).encoding.spans);
  return sum(spans.map(({ start, end }) => end - start)) * (stack ? stack.active / stack.experts : 1);
}

export interface PeerOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly depth: number;
  readonly rounds: number;
}

export async function againstPeer(reference: string, { quant, threads, depth, rounds }: PeerOptions): Promise<void> {
  const context = contextFor(depth);
  const gguf = await ggufFor(reference, quant);
  const model = await open(gguf);
  await model.close();
  const flags = ["--quant", quant, "--threads", threads, "--no-drafts", "--context", context];
  const contenders = [
    await serve(`Ringlet ${quant}`, gguf, ...flags, "--kv-tokens", STREAMS * context),
    await servePeer(gguf, threads, STREAMS, context),
  ];
  const fileBytes = sourceBytes(model);
  console.log(
    `${basename(gguf)}, ${formatBytes(fileBytes)}; llama.cpp: ${await contenders[1].server.printed(/(CPU ?:.*)/)}`,
  );
  const decode = (await compare(contenders, speedScenarios(STREAMS, depth), rounds)).get(DECODE) ?? [];
  const usages = contenders.map(({ server }) => totalUsage(server.usage()));
  await Promise.all(contenders.map(({ server }) => server.stop()));

  const { spec } = model;
  const units = unitsOf(spec).filter((unit) => unit !== "embedding");
  const weights = sum(units.map((unit) => workOf(spec, unit)));
  const ownBytes = sum(units.map((unit) => tokenReadBytes(model, unit, { quant, kernels: "cpu" })));
  const peerBytes = sum(
    units.flatMap((unit) => weightsOf(spec, unit)).map((weight) => fileBytesReadForOneToken(model, weight)),
  );
  const bytes = [ownBytes, peerBytes];
  const bandwidth = await measureBandwidth(threads);
  const ofFile = (own: number): string => `${formatBytes(own)}, ${(own / fileBytes).toFixed(2)}× the file`;
  printTable(
    ["", ...contenders.map(({ name }) => name)],
    [
      ["Bits per weight", ...bytes.map((own) => ((8 * own) / weights).toFixed(2))],
      [
        `Decode as a share of ${(bandwidth / 1e9).toFixed(1)} GB/s`,
        ...bytes.map((own, index) => `${Math.round((100 * own * median(decode[index])) / bandwidth)}%`),
      ],
      ["Resident in all processes", ...usages.map(({ rssBytes }) => ofFile(rssBytes))],
      ["Of that, not mapped from a file", ...usages.map(({ anonymousBytes }) => ofFile(anonymousBytes))],
    ],
  );
}
