// Embedding throughput against llama.cpp's server and sentence-transformers, at equal threads.
import { join } from "node:path";
import { z } from "zod";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { decodeFloats } from "../shared/floats.js";
import type { Quant } from "../shared/model/layout.js";
import { sum } from "../shared/sum.js";
import { type BertType, writeBertGguf } from "./bert-gguf.js";
import { compare, type Scenario } from "./compare.js";
import { OPTICKS } from "./load.js";
import { madeOnce, open } from "./models.js";
import { serveLlama } from "./peer.js";
import { type Contender, contender, ROOT, Server, serve } from "./processes.js";
import { formatRatio, printTable } from "./stats.js";

export interface EmbeddingOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly rounds: number;
  readonly llamaServer: string;
  readonly python: string;
}

const WORDS = OPTICKS.split(/\s+/);
const QUERIES = 50;
/** llama.cpp's slots are the inputs that one batch can hold. More of them, and larger batches, were no faster. */
const LLAMA_FLAGS = ["--parallel", 8, "--ctx-size", 4096, "--batch-size", 512, "--ubatch-size", 512, "--cache-ram", 0];

const replySchema = z.object({ data: z.array(z.object({ embedding: z.string() })) });

/** Runs of Opticks, with from `least` to `most` words. They are the same for every contender. */
function textsOf(count: number, least: number, most: number): string[] {
  return Array.from({ length: count }, (_, index) => {
    const start = (index * 7919) % (WORDS.length - most);
    return WORDS.slice(start, start + least + ((index * 37) % (most - least + 1))).join(" ");
  });
}

async function embed({ url, name }: Contender, input: readonly string[]): Promise<Float32Array[]> {
  const body = JSON.stringify({ input, encoding_format: "base64" });
  const response = await fetch(`${url}/embeddings`, { method: "POST", body });
  if (!response.ok) throw new Error(`${name} answered ${response.status}: ${await response.text()}`);
  const { data } = replySchema.parse(await response.json());
  return data.map(({ embedding }) => decodeFloats(Buffer.from(embedding, "base64"), "F32"));
}

function throughput(figure: string, batches: readonly (readonly string[])[]): Scenario {
  return async (target) => {
    const startedMs = performance.now();
    for (const batch of batches) await embed(target, batch);
    return { [figure]: (1000 * batches.flat().length) / (performance.now() - startedMs) };
  };
}

function cosine(a: Float32Array, b: Float32Array): number {
  const dot = (x: Float32Array, y: Float32Array): number => sum(Array.from(x, (value, index) => value * y[index]));
  return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
}

async function llamaCpp(model: OpenModel, type: BertType, options: EmbeddingOptions): Promise<Contender> {
  const path = await madeOnce(`${model.manifest.fingerprint}.${type}.gguf`, (file) => writeBertGguf(model, type, file));
  const flags = ["--model", path, "--embeddings", "--threads", options.threads, ...LLAMA_FLAGS];
  return serveLlama(options.llamaServer, `llama.cpp ${type}`, ...flags);
}

export async function compareEmbeddings(reference: string, options: EmbeddingOptions): Promise<void> {
  const { quant, threads, rounds, python } = options;
  const model = await open(reference);
  const script = join(ROOT, "bench/peer/embeddings.py");
  const env = { ...process.env, HF_HUB_DISABLE_TELEMETRY: "1" };
  const contenders = [
    await serve("Ringlet", reference, "--quant", quant, "--threads", threads),
    await llamaCpp(model, "F16", options),
    await llamaCpp(model, "Q8_0", options),
    await contender("sentence-transformers", new Server(python, [script, reference, threads], env)),
  ];
  await model.close();

  const [sentences, passages] = [textsOf(256, 5, 35), textsOf(48, 80, 170)];
  const scenarios = [
    throughput("Sentences a second", [sentences]),
    throughput("Passages a second", [passages]),
    throughput(
      "Single queries a second",
      textsOf(QUERIES, 4, 12).map((query) => [query]),
    ),
  ];
  const sample = [...sentences.slice(0, 64), ...passages.slice(0, 16)];
  const outputs: Float32Array[][] = [];
  const results = await compare(contenders, scenarios, rounds, async (target) =>
    outputs.push(await embed(target, sample)),
  );

  const peers = contenders.slice(1).map(({ name }) => name);
  printTable(
    ["Ringlet ÷", ...peers],
    [...results].map(([figure, [own, ...others]]) => [figure, ...others.map((other) => formatRatio(own, other))]),
  );
  const exact = outputs[outputs.length - 1];
  const leastCosine = (own: Float32Array[]): string =>
    Math.min(...own.map((vector, index) => cosine(vector, exact[index]))).toFixed(5);
  printTable(["", "Ringlet", ...peers], [["Least cosine with sentence-transformers", ...outputs.map(leastCosine)]]);
}
