// A draft model against none, on one node and on two, and the same pair in llama.cpp.
import type { Quant } from "../shared/model/layout.js";
import { compare, type Scenario } from "./compare.js";
import { timed } from "./load.js";
import { ggufFor, serveLlama } from "./peer.js";
import { type Contender, serve, topologyAt } from "./processes.js";
import { formatRatio, printTable } from "./stats.js";

const REPLY_TOKENS = 96;
const CONTEXT_TOKENS = 2048;
const QUESTIONS = {
  Prose: [
    "Write a story about a lighthouse keeper.",
    "Explain why the sky is blue, in a few paragraphs.",
    "Write a letter to a friend about your first week in a new city.",
    "What caused the fall of the Roman Empire? Answer in full.",
  ],
  Code: [
    "Write a Python function that merges two sorted lists, with a docstring.",
    "Write a JavaScript class for a queue with a maximum size.",
    "Write a C program that counts the lines and words of a file.",
    "Write a Python script that prints the ten commonest words of a text file.",
  ],
};

export interface DraftOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly rounds: number;
  readonly draft: string;
  readonly on: readonly string[];
  readonly llamaServer: string;
}

/** ChatML, as text, so that every server reads the same tokens. */
function ask(target: Contender, question: string, sampling: object, tokens = REPLY_TOKENS): ReturnType<typeof timed> {
  const prompt = `<|im_start|>user\n${question}<|im_end|>\n<|im_start|>assistant\n`;
  return timed(target, { prompt, max_tokens: tokens, ...sampling });
}

/** Each round has the next question. */
function scenarioOf(name: string, questions: readonly string[], sampling: object = {}): Scenario {
  const asked = new Map<Contender, number>();
  return async (target) => {
    const round = asked.get(target) ?? 0;
    asked.set(target, round + 1);
    return { [`${name}, tokens/s`]: (await ask(target, questions[round % questions.length], sampling)).decodeRate };
  };
}

async function llamaServers(model: string, { quant, threads, draft, llamaServer }: DraftOptions): Promise<Contender[]> {
  const flags = ["-m", await ggufFor(model, quant), "-t", threads, "-c", CONTEXT_TOKENS, "-np", 1];
  const drafting = ["-md", await ggufFor(draft, "int8"), "--spec-type", "draft-simple"];
  return [
    await serveLlama(llamaServer, "llama.cpp, drafted", ...flags, ...drafting),
    await serveLlama(llamaServer, "llama.cpp", ...flags),
  ];
}

export async function measureDraftModel(model: string, options: DraftOptions): Promise<void> {
  const { quant, threads, rounds, draft, on } = options;
  async function ringlets(name: string, ...flags: (string | number)[]): Promise<Contender[]> {
    const common = ["--quant", quant, "--context", CONTEXT_TOKENS, ...flags];
    return [await serve(`${name}, drafted`, model, ...common, "--draft", draft), await serve(name, model, ...common)];
  }
  /** Each gives a server with the draft model, and one without. */
  const setups: Record<string, () => Promise<Contender[]>> = {
    one: () => ringlets("One node", "--threads", threads),
    two: () => ringlets("Two nodes", "--nodes", 2, "--threads", 1),
    llama: () => llamaServers(model, options),
  };
  const pairs: Contender[][] = [];
  for (const setup of on) pairs.push(await setups[setup]());
  const scenarios = [
    ...Object.entries(QUESTIONS).map(([name, questions]) => scenarioOf(name, questions)),
    scenarioOf("Prose at temperature 0.8", QUESTIONS.Prose, { temperature: 0.8, top_p: 0.95, seed: 1 }),
  ];
  const warmUp = (target: Contender): Promise<unknown> => ask(target, "Describe a garden in spring.", {}, 48);
  const results = await compare(pairs.flat(), scenarios, rounds, warmUp);
  printTable(
    ["Drafted ÷ not", ...pairs.map(([, { name }]) => name)],
    [...results].map(([name, all]) => [name, ...pairs.map((_, at) => formatRatio(all[2 * at], all[2 * at + 1]))]),
  );
  for (const [{ name, url }] of pairs.filter((_, at) => on[at] !== "llama")) {
    const { totals } = await topologyAt(url);
    console.log(`${name}: ${totals.accepted_draft_tokens} of ${totals.drafted_tokens} guesses were accepted.`);
  }
}
