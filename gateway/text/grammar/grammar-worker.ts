// A thread that holds one compiled grammar and the matchers that use it. A bad schema can hang or poison the
// engine's WebAssembly module, so it runs where it can be thrown away.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname } from "node:path";
import { workerData } from "node:worker_threads";
import type * as XGrammar from "@mlc-ai/web-xgrammar";
import { Ajv2020, type ValidateFunction } from "ajv/dist/2020.js";
import { serveCalls } from "../../../shared/worker-rpc.js";
import { expandRanges } from "./number-range.js";
import type { Shape } from "./schema.js";

/** One or more of the choices in a row, each a JSON value between two fixed strings. */
export interface GrammarSpec {
  readonly choices: readonly { readonly before: string; readonly shape: Shape; readonly after: string }[];
  /** Absent: only one. */
  readonly separator?: string;
}

export interface GrammarSetup {
  /** Each token's bytes in byte-level spelling; empty for one that a grammar must never allow. */
  readonly pieces: string[];
  readonly endTokens: number[];
}

/** Without a bound, a model may pad a value with whitespace for ever. */
const MAX_WHITESPACE = 12;

/** The package says that it is an ES module, but is written as CommonJS. */
function loadEngine(): typeof XGrammar {
  const require = createRequire(import.meta.url);
  const file = require.resolve("@mlc-ai/web-xgrammar");
  const module = { exports: Object.create(null) };
  const run = new Function("exports", "module", "require", "__filename", "__dirname", readFileSync(file, "utf8"));
  run(module.exports, module, require, file, dirname(file));
  return module.exports;
}

const { Grammar, GrammarCompiler, GrammarMatcher, TokenizerInfo } = loadEngine();
const { pieces, endTokens }: GrammarSetup = workerData;
const vocabulary = await TokenizerInfo.createTokenizerInfo(pieces, "byte_level", false, pieces.length, endTokens);
const compiler = await GrammarCompiler.createGrammarCompiler(vocabulary, false);
const matchers = new Map<number, XGrammar.GrammarMatcher>();
let compiled: XGrammar.CompiledGrammar | undefined;
let validators: ValidateFunction[] = [];

async function ebnfOf({ narrowed }: Shape): Promise<string> {
  const grammar = await Grammar.fromJSONSchema(
    JSON.stringify(narrowed),
    true,
    undefined,
    undefined,
    true,
    MAX_WHITESPACE,
  );
  const ebnf = grammar.toString();
  grammar.dispose();
  return expandRanges(ebnf);
}

const api = {
  ready(): void {},

  async compile({ choices, separator }: GrammarSpec): Promise<void> {
    const options = { strict: false, validateFormats: false, logger: false } as const;
    validators = choices.map(({ shape }) =>
      new Ajv2020(options).compile({ ...shape.original, $schema: undefined, $async: undefined }),
    );
    const tags = [];
    for (const { before, shape, after } of choices)
      tags.push({ type: "tag", begin: before, content: { type: "grammar", grammar: await ebnfOf(shape) }, end: after });
    const fixed = (value: string): object[] => (value ? [{ type: "const_string", value }] : []);
    const format =
      separator === undefined
        ? {
            type: "or",
            elements: tags.map(({ begin, content, end }) => ({
              type: "sequence",
              elements: [...fixed(begin), content, ...fixed(end)],
            })),
          }
        : { type: "tags_with_separator", tags, separator, at_least_one: true };
    compiled?.dispose();
    compiled = await compiler.compileStructuralTag(JSON.stringify({ type: "structural_tag", format }));
  },

  /** The tokens allowed next, a bit for each: at the start of a reply, or after `token`. */
  async advance(reply: number, token?: number): Promise<Uint8Array> {
    if (!compiled) throw new Error("no grammar is compiled");
    const matcher = matchers.get(reply) ?? (await GrammarMatcher.createGrammarMatcher(compiled));
    matchers.set(reply, matcher);
    if (token !== undefined && !matcher.acceptToken(token)) throw new Error(`token ${token} is outside the grammar`);
    const mask = new Uint8Array((await matcher.getNextTokenBitmask()).slice().buffer);
    if (mask.every((bits) => bits === 0)) throw new Error("the grammar allows no token");
    return mask;
  },

  release(reply: number): void {
    matchers.get(reply)?.dispose();
    matchers.delete(reply);
  },

  /** What is wrong with a finished value, if anything. A schema's pattern may be slow, so this runs here too. */
  check(choice: number, json: string): string | undefined {
    try {
      const validate = validators[choice];
      return validate(JSON.parse(json))
        ? undefined
        : `${validate.errors?.[0].instancePath || "the value"} ${validate.errors?.[0].message}`;
    } catch {
      return "it is not valid JSON";
    }
  },
};

export type GrammarApi = typeof api;
serveCalls(api);
