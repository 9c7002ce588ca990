// A GGUF header's tokens, in the form that every kind of tokenizer starts from.
import { z } from "zod";
import { invalid } from "../../errors.js";
import { readKeys } from "./keys.js";

// The largest real vocabularies have 262,144 tokens, 2 million characters and half a million merges.
export const MAX_TOKENS = 2 ** 20;
const MAX_CHARACTERS = 2 ** 24;
const MAX_TOKEN_CHARACTERS = 4096;
const MAX_ADDED_TOKENS = 2 ** 17;
export const MAX_MERGES = 2 ** 21;

/** Stops at the first bad item, where `z.array` would make an issue of each of a million. */
function listOf<Item>(what: string, most: number, isItem: (item: unknown) => boolean): z.ZodType<readonly Item[]> {
  return z.custom<readonly Item[]>(
    (list) => Array.isArray(list) && list.length <= most && list.every(isItem),
    `expected a list of at most ${most} ${what}`,
  );
}

const isText = (item: unknown): boolean => typeof item === "string" && item.length <= MAX_TOKEN_CHARACTERS;
const TEXTS = `strings, none longer than ${MAX_TOKEN_CHARACTERS} characters`;
const integer = z.int().optional();
const idList = listOf<number>("integers", MAX_TOKENS, Number.isInteger).optional();
const flag = z.boolean().optional();

/** Under `tokenizer.ggml`. */
const keysSchema = z.object({
  pre: z.string().optional(),
  tokens: listOf<string>(TEXTS, MAX_TOKENS, isText),
  token_type: listOf<number>("integers", MAX_TOKENS, Number.isInteger).optional(),
  scores: listOf<number>("finite numbers", MAX_TOKENS, Number.isFinite).optional(),
  merges: listOf<string>(TEXTS, MAX_MERGES, isText).optional(),
  // Ringlet's own key, for tiktoken's ranks: any two tokens merge into the token that they spell, lowest id first.
  merges_by_rank: flag,
  precompiled_charsmap: listOf<number>("bytes", 2 ** 22, Number.isInteger).optional(),
  bos_token_id: integer,
  eos_token_id: integer,
  // Ollama's converter lists every end here, in place of the next two.
  eos_token_ids: idList,
  eot_token_id: integer,
  eom_token_id: integer,
  unknown_token_id: integer,
  padding_token_id: integer,
  mask_token_id: integer,
  cls_token_id: integer,
  // The format spells it so.
  seperator_token_id: integer,
  token_type_count: integer,
  suppress_tokens: idList,
  add_bos_token: flag,
  add_eos_token: flag,
  add_sep_token: flag,
  add_space_prefix: flag,
  remove_extra_whitespaces: flag,
  "normalizer.lowercase": flag,
  "normalizer.strip_accents": flag,
});
export type TokenizerKeys = z.infer<typeof keysSchema> & { readonly architecture: unknown };

export function tokenizerKeysOf(metadata: Readonly<Record<string, unknown>>): TokenizerKeys {
  const keys = readKeys(metadata, "tokenizer.ggml", keysSchema.shape, "the GGUF tokenizer");
  const count = keys.tokens.length;
  if (count === 0) throw invalid("the GGUF tokenizer has no tokens");
  for (const key of ["token_type", "scores"] as const) {
    const length = keys[key]?.length ?? count;
    if (length < count) throw invalid(`the GGUF tokenizer has ${count} tokens, but ${length} entries in ${key}`);
  }
  for (const key of ["tokens", "merges"] as const) {
    const characters = (keys[key] ?? []).reduce((total, { length }) => total + length, 0);
    if (characters > MAX_CHARACTERS) {
      throw invalid(`the GGUF tokenizer's ${key} have ${characters} characters, and the limit is ${MAX_CHARACTERS}`);
    }
  }
  return { ...keys, architecture: metadata["general.architecture"] };
}

/** Special and added tokens are found in a text before it is split. Only special ones are kept out of replies. */
export type TokenKind = "normal" | "special" | "added" | "byte" | "unused";

export interface Token {
  readonly id: number;
  readonly text: string;
  readonly kind: TokenKind;
}

const NORMAL_TYPE = 1;
const UNKNOWN_TYPE = 2;
/** By `token_type`. */
const KINDS: readonly TokenKind[] = ["unused", "normal", "special", "special", "added", "unused", "byte"];
/** Converters fill the vocabulary with these to the embedding's size. Older ones give them the wrong type. */
const PADDING = /^\[PAD\d+\]$/;
/** These end a reply whatever their type, which some files have wrong. */
const ENDS = new Set([
  "<|endoftext|>",
  "<|end_of_text|>",
  "<|im_end|>",
  "<|eot_id|>",
  "<|eom_id|>",
  "<|end|>",
  "<|return|>",
  "<|call|>",
  "<end_of_turn>",
  "<end_of_utterance>",
  "<turn|>",
  "<|tool_response>",
  "[e~[",
  "<｜end▁of▁sentence｜>",
]);
/** These end a reply only where they are special: in Qwen and Gemma, `</s>` is an HTML tag. */
const SPECIAL_ENDS = new Set(["</s>", "<eos>", "<EOT>", "▁<EOT>", "[EOT]", "[EOS]"]);
const MASKS = new Set(["<mask>", "[MASK]"]);

/** The `token_type` that a header gives a token of this kind. */
export function typeOfKind(kind: TokenKind): number {
  return KINDS.lastIndexOf(kind);
}

function declaredEndsOf(keys: TokenizerKeys): (number | undefined)[] {
  return [keys.eos_token_id, keys.eot_token_id, keys.eom_token_id, ...(keys.eos_token_ids ?? [])];
}

/** Every token, at the index of its id. */
export function tokensOf(keys: TokenizerKeys): Token[] {
  const declared = new Set([keys.bos_token_id, ...declaredEndsOf(keys)]);
  function kindOf(text: string, id: number): TokenKind {
    const kind = KINDS[keys.token_type?.[id] ?? NORMAL_TYPE] ?? "unused";
    if (kind !== "normal" && PADDING.test(text)) return "unused";
    // RoBERTa, which writes no replies, has GPT-2's `<|endoftext|>` as a plain token.
    if (ENDS.has(text) && keys.pre !== "roberta-bpe") return "special";
    return kind === "normal" && declared.has(id) && /^<.+>$/.test(text) ? "special" : kind;
  }
  const tokens = keys.tokens.map((text, id) => ({ id, text, kind: kindOf(text, id) }));
  const added = tokens.filter(({ kind }) => kind === "special" || kind === "added").length;
  if (added > MAX_ADDED_TOKENS) {
    throw invalid(`the GGUF tokenizer has ${added} special and added tokens, and the limit is ${MAX_ADDED_TOKENS}`);
  }
  return tokens;
}

/** The tokens that text can become, by spelling. Of two alike the first counts, unless only the second is special. */
export function bySpelling(tokens: readonly Token[]): Map<string, Token> {
  const found = new Map<string, Token>();
  for (const token of tokens) {
    if (token.kind === "unused" || token.text === "") continue;
    const earlier = found.get(token.text);
    if (!earlier || (token.kind === "special" && earlier.kind !== "special")) found.set(token.text, token);
  }
  return found;
}

/** The `vocab` of tokenizer.json. Added tokens are in it too, or the library would number them itself. */
export function vocabOf(spelled: ReadonlyMap<string, Token>): Record<string, number> {
  const vocab: Record<string, number> = Object.create(null);
  for (const { id, text } of spelled.values()) vocab[text] = id;
  return vocab;
}

export interface Markers {
  readonly bos?: Token;
  readonly eos?: Token;
  readonly unknown?: Token;
  readonly pad?: Token;
  readonly mask?: Token;
  readonly separator?: Token;
  /** The ids that end a reply. */
  readonly ends: readonly number[];
}

/** An id outside the vocabulary means that there is no such token: converters write -1, as a signed or unsigned number. */
export function markersOf(keys: TokenizerKeys, tokens: readonly Token[]): Markers {
  function at(id = -1): Token | undefined {
    const token = tokens[id];
    return token?.text && token.kind !== "unused" ? token : undefined;
  }
  const spelled = tokens.filter(({ text, kind }) => kind === "special" && (ENDS.has(text) || SPECIAL_ENDS.has(text)));
  // In the Harmony format, `<|end|>` closes one message of several in a reply.
  const isHarmony = spelled.some(({ text }) => text === "<|return|>");
  const declared = declaredEndsOf(keys).flatMap((id) => at(id) ?? []);
  const ends = [...declared, ...spelled].filter(({ text }) => !(isHarmony && text === "<|end|>"));
  return {
    bos: at(keys.bos_token_id),
    eos: at(keys.eos_token_id),
    // The converter names these two only if tokenizer_config.json does.
    unknown: at(keys.unknown_token_id) ?? at(keys.token_type?.indexOf(UNKNOWN_TYPE)),
    mask: at(keys.mask_token_id) ?? tokens.find(({ text, kind }) => kind === "special" && MASKS.has(text)),
    pad: at(keys.padding_token_id),
    separator: at(keys.seperator_token_id),
    ends: [...new Set(ends.map(({ id }) => id))],
  };
}

/** The tokens that are put round a text. A pair is: opening, first text, closing, between, second text, closing. */
export interface Framing {
  readonly opening: readonly Token[];
  readonly closing: readonly Token[];
  readonly between: readonly Token[];
  readonly secondTypeId?: number;
}

/** `usual` is for the keys that a file leaves out. */
export function framingOf(keys: TokenizerKeys, markers: Markers, usual: { bos: boolean; eos: boolean }): Framing {
  const only = (wanted: boolean, token: Token | undefined): Token[] => (wanted && token ? [token] : []);
  const opening = only(keys.add_bos_token ?? usual.bos, markers.bos);
  const closing = only(keys.add_eos_token ?? usual.eos, markers.eos);
  if (closing.length === 0) return { opening, closing, between: opening };
  // RoBERTa's pairs have two separators, and files from before `add_sep_token` do not say so.
  const between = only(keys.add_sep_token ?? opening.length > 0, markers.separator ?? markers.eos);
  return { opening, closing, between };
}

/** What a kind of tokenizer gives to tokenizer.json. */
export interface TokenizerParts extends Framing {
  /** No two are spelled alike. */
  readonly tokens: readonly Token[];
  readonly markers: Markers;
  readonly normalizer: object | null;
  readonly preTokenizer: object | null;
  readonly decoder: object;
  readonly model: object;
  /** Whether a special or added token swallows the white space after it. */
  readonly stripsAfter?: (text: string) => boolean;
}
