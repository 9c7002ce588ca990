// Whether Ringlet makes of a GGUF file what llama.cpp does.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import type { Quant } from "../shared/model/layout.js";
import { Tokenizer } from "../shared/text/tokenizer.js";
import { PROMPTS } from "./agreement.js";
import { OPTICKS, timed } from "./load.js";
import { open } from "./models.js";
import { servePeer } from "./peer.js";
import { ROOT, serve } from "./processes.js";
import { predictions } from "./quality.js";
import { printTable } from "./stats.js";

const WINDOW = 512;
const REPLY_TOKENS = 32;
const THREADS = 2;

/** As llama-perplexity does it: over the second half of each whole window, which opens with BOS if texts do. */
async function perplexityOf(model: OpenModel, tokenizer: Tokenizer, quant: Quant): Promise<number> {
  const opening = await tokenizer.encode("", true);
  const all = await tokenizer.encode(OPTICKS, true);
  const ids = all.slice(0, all.length - (all.length % WINDOW)).map((id, at) => opening[at % WINDOW] ?? id);
  let [at, loss, count] = [0, 0, 0];
  for await (const row of predictions(model, { quant }, ids, WINDOW)) {
    at++;
    if (at % WINDOW <= WINDOW / 2) continue;
    loss -= row[ids[at]];
    count++;
  }
  return Math.exp(loss / count);
}

function peerPerplexity(file: string, tool: string): number {
  const args = ["-m", file, "-f", join(ROOT, "tests/fixtures/opticks.txt"), "-c", WINDOW, "-b", WINDOW, "-t", THREADS];
  const { stdout, stderr, error } = spawnSync(tool, args.map(String), { encoding: "utf8" });
  const figure = /Final estimate: PPL = ([\d.]+)/.exec(`${stdout}${stderr}`)?.[1];
  if (!figure) throw error ?? new Error(`${tool} gave no figure:\n${stderr}`);
  return Number(figure);
}

export async function compareAnswers(file: string, llamaPerplexity: string): Promise<void> {
  const model = await open(file);
  const tokenizer = new Tokenizer(model.texts["tokenizer.json"] ?? "");
  const theirs = peerPerplexity(file, llamaPerplexity);
  const rows = [["llama.cpp", theirs.toFixed(3), ""]];
  for (const quant of ["auto", "mixed", "none", "int4"] as const) {
    const ours = await perplexityOf(model, tokenizer, quant);
    rows.push([`Ringlet, --quant ${quant}`, ours.toFixed(3), `${(100 * (ours / theirs - 1)).toFixed(2)}%`]);
  }
  printTable([model.manifest.name, "Perplexity", "Against llama.cpp"], rows);

  const contenders = [
    await serve("Ringlet", file, "--nodes", 3, "--threads", 1),
    await servePeer(file, THREADS, 1, WINDOW),
  ];
  const shared: number[] = [];
  for (const text of PROMPTS) {
    const request = { prompt: await tokenizer.encode(text, true), max_tokens: REPLY_TOKENS };
    const replies: number[][] = [];
    for (const each of contenders) replies.push(await tokenizer.encode((await timed(each, request)).text, false));
    const parting = replies[0].findIndex((id, at) => id !== replies[1][at]);
    shared.push(parting < 0 ? REPLY_TOKENS : parting);
  }
  console.log(`Of ${REPLY_TOKENS} greedy tokens on three nodes, llama.cpp's agree for: ${shared.join(", ")}`);
}
