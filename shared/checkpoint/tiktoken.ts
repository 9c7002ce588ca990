// Kimi's repositories have tiktoken's ranks in place of a tokenizer.json. These become the keys of a GGUF tokenizer.
import { setImmediate as nextTurn } from "node:timers/promises";
import { z } from "zod";
import { invalid, parsePythonJsonAs } from "../errors.js";
import { quote } from "../format.js";
import { TOKENIZER_CONFIG } from "../model/sentence-modules.js";
import { byteLevelSpelling } from "../text/token-bytes.js";
import type { Metadata } from "./gguf/header.js";
import { MAX_TOKENS, type TokenKind, typeOfKind } from "./gguf/tokens.js";
import { refuseLfsPointer } from "./store.js";

export const RANKS_FILE = "tiktoken.model";

/** The pattern that splits a text into words is only in this class's code. */
const KIMI_CLASS = "tokenization_kimi.TikTokenTokenizer";
const RANK_LINE = /^([A-Za-z0-9+/]+={0,2}) (\d+)\r?$/;
/** A gateway may be streaming other models' replies meanwhile. */
const LINES_AT_ONCE = 8192;

const configSchema = z.object({
  auto_map: z.object({ AutoTokenizer: z.array(z.string().nullable()).optional() }).nullish(),
  added_tokens_decoder: z
    .record(z.string().regex(/^\d+$/), z.object({ content: z.string(), special: z.boolean().default(false) }))
    .default({}),
});

/** Each line has a token's bytes in base64 and then its rank, which is its id too. */
async function tokensIn(ranks: string): Promise<string[]> {
  refuseLfsPointer(RANKS_FILE, Buffer.from(ranks), "tiktoken");
  const lines = ranks.trimEnd().split("\n", MAX_TOKENS + 1);
  if (lines.length > MAX_TOKENS) throw invalid(`${RANKS_FILE} has more than ${MAX_TOKENS} tokens`);
  const tokens: string[] = [];
  for (const [index, line] of lines.entries()) {
    const [, bytes, rank] = RANK_LINE.exec(line) ?? [];
    if (Number(rank) !== index) {
      throw invalid(`${RANKS_FILE} is malformed: line ${index + 1} is ${quote(line)}, not a token and rank ${index}`);
    }
    tokens.push(byteLevelSpelling(Buffer.from(bytes, "base64")));
    if (tokens.length % LINES_AT_ONCE === 0) await nextTurn();
  }
  // A text would silently lose any byte that has no token.
  const singleBytes = new Set(tokens.filter(({ length }) => length === 1)).size;
  if (singleBytes < 256) throw invalid(`${RANKS_FILE} is malformed: it has tokens for ${singleBytes} of the 256 bytes`);
  return tokens;
}

/** `config` is the text of tokenizer_config.json, and `vocabulary` the number of ids that the model takes. */
export async function tiktokenKeys(ranks: string, config: string, vocabulary: number): Promise<Metadata> {
  const { auto_map, added_tokens_decoder } = parsePythonJsonAs(configSchema, config, TOKENIZER_CONFIG);
  if (!auto_map?.AutoTokenizer?.[0]?.endsWith(KIMI_CLASS)) {
    throw invalid(
      `it has no tokenizer.json, and its ${RANKS_FILE} is read only if ${TOKENIZER_CONFIG} names ${KIMI_CLASS}`,
    );
  }
  const ranked = await tokensIn(ranks);
  const tokens = ranked.map((text): { text: string; kind: TokenKind } => ({ text, kind: "normal" }));
  const idLimit = Math.min(vocabulary, MAX_TOKENS);
  // Keys that are integers come in ascending order.
  for (const [key, { content, special }] of Object.entries(added_tokens_decoder)) {
    const id = Number(key);
    if (id < ranked.length || id >= idLimit) {
      throw invalid(
        `${TOKENIZER_CONFIG} gives ${quote(content)} the id ${id}; only ${ranked.length} to ${idLimit - 1} are free`,
      );
    }
    while (tokens.length < id) tokens.push({ text: "", kind: "unused" });
    tokens[id] = { text: content, kind: special ? "special" : "added" };
  }
  return {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "kimi-k2",
    "tokenizer.ggml.tokens": tokens.map(({ text }) => text),
    "tokenizer.ggml.token_type": tokens.map(({ kind }) => typeOfKind(kind)),
    "tokenizer.ggml.merges_by_rank": true,
  };
}
