// What each schema of the tests' corpus costs on a large vocabulary: to compile, and for each token of a reply.
import { readFileSync } from "node:fs";
import type { Rules } from "../gateway/text/grammar/compile.js";
import { GrammarPool } from "../gateway/text/grammar/grammar-pool.js";
import { type Grammar, Grammars } from "../gateway/text/grammar/grammars.js";
import type { JsonSchema, Shape } from "../gateway/text/grammar/schema.js";
import { callGrammar } from "../gateway/text/tools/format.js";
import { HERMES } from "../gateway/text/tools/formats/hermes.js";
import { Tokenizer } from "../shared/text/tokenizer.js";
import { largeTokenizer, QWEN_VOCABULARY } from "./large-vocabulary.js";
import { formatFigure, median, printTable, quantile } from "./stats.js";

const REPLY_TOKENS = 100;

interface Timing {
  readonly name: string;
  readonly compileMs: number;
  readonly tokensMs: readonly number[];
}

function corpus(): Shape[] {
  return ["python", "javascript"].flatMap((language) => {
    const file = new URL(`../../tests/fixtures/schemas/${language}.json`, import.meta.url);
    const sources: { package: string; schemas: Record<string, JsonSchema> }[] = JSON.parse(readFileSync(file, "utf8"));
    return sources.flatMap((source) =>
      Object.entries(source.schemas).map(([name, schema]) => ({
        schema,
        param: "schema",
        owner: `${source.package} ${name}`,
      })),
    );
  });
}

/** Times a reply of random tokens. Every third is a single byte if one is allowed, or few strings would ever close. */
async function timeReply({ first, endTokens, follow }: Grammar): Promise<number[]> {
  const advance = follow();
  const tokensMs: number[] = [];
  for (let mask = first, state = 1; tokensMs.length < REPLY_TOKENS; ) {
    const has = (id: number): boolean => ((mask[id >> 3] >> (id & 7)) & 1) === 1;
    state = (state * 48_271) % 2_147_483_647;
    let token = state % (tokensMs.length % 3 === 0 ? '"'.charCodeAt(0) + 1 : QWEN_VOCABULARY);
    while (!has(token)) token = (mask[token >> 3] === 0 ? (token | 7) + 1 : token + 1) % QWEN_VOCABULARY;
    if (endTokens.includes(token)) break;
    const startMs = performance.now();
    mask = await advance(token);
    tokensMs.push(performance.now() - startMs);
  }
  return tokensMs;
}

export async function measureSchemas(): Promise<void> {
  const grammars = new Grammars(
    { tokenizer: new Tokenizer(JSON.stringify(largeTokenizer(QWEN_VOCABULARY))), vocabulary: QWEN_VOCABULARY },
    new GrammarPool(1),
  );
  async function time(name: string, rules: Omit<Rules, "endTokens">): Promise<Timing> {
    const request = new AbortController();
    const startMs = performance.now();
    const grammar = await grammars.open({ ...rules, endTokens: [QWEN_VOCABULARY - 1] }, "schema", request.signal);
    const compileMs = performance.now() - startMs;
    const tokensMs = await timeReply(grammar);
    request.abort();
    return { name, compileMs, tokensMs };
  }

  const shapes = corpus();
  const cold = await time("first", { answer: { ...shapes[0], schema: { type: "object" } } });
  const timings: Timing[] = [];
  for (const answer of shapes) timings.push(await time(answer.owner, { answer }));
  const tools = shapes.map((shape, index) => ({ name: `tool_${index}`, shape }));
  const together = await time("all", { calls: callGrammar(HERMES, tools, true) });
  grammars.close();

  const slowest = timings.reduce((a, b) => (a.compileMs > b.compileMs ? a : b));
  const tokensMs = timings.flatMap((timing) => timing.tokensMs);
  const rows: [string, number][] = [
    ["The first schema, with indexing the vocabulary", cold.compileMs],
    ["Compile, median", median(timings.map(({ compileMs }) => compileMs))],
    [`Compile, slowest (${slowest.name})`, slowest.compileMs],
    ["Compile, all as the tools of one request", together.compileMs],
    ["A token's mask, median", median(tokensMs)],
    ["A token's mask, 99th percentile", quantile(tokensMs, 0.99)],
    ["A token's mask, slowest", quantile(tokensMs, 1)],
  ];
  printTable(
    [`${shapes.length} schemas, ${QWEN_VOCABULARY} tokens`, "ms"],
    rows.map(([what, ms]) => [what, formatFigure(ms)]),
  );
}
