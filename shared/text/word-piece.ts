// The tokenizer.json that transformers makes for an older BERT repository, which has only vocab.txt.
import { z } from "zod";
import { invalid, parsePythonJsonAs } from "../errors.js";
import { quote } from "../format.js";
import { spelledToken } from "./spelled-token.js";

export const VOCABULARY_FILE = "vocab.txt";
export const ADDED_TOKENS_FILE = "added_tokens.json";

/** Others, such as BertJapaneseTokenizer, split words with a program of their own. */
const PLAIN_CLASSES = /^(Bert|DistilBert|Electra|MobileBert|SqueezeBert|ConvBert)Tokenizer(Fast)?$/;
const USUAL_SPECIALS = {
  unk_token: "[UNK]",
  cls_token: "[CLS]",
  sep_token: "[SEP]",
  pad_token: "[PAD]",
  mask_token: "[MASK]",
};

const specialsSchema = z.object({
  unk_token: spelledToken.nullish(),
  cls_token: spelledToken.nullish(),
  sep_token: spelledToken.nullish(),
  pad_token: spelledToken.nullish(),
  mask_token: spelledToken.nullish(),
  additional_special_tokens: z.array(spelledToken).nullish(),
});
const flag = z.boolean().default(false);
const addedToken = z
  .object({
    content: z.string(),
    single_word: flag,
    lstrip: flag,
    rstrip: flag,
    special: flag,
    normalized: z.boolean().optional(),
  })
  .transform(({ normalized, ...token }) => ({ ...token, normalized: normalized ?? !token.special }));
type AddedToken = z.infer<typeof addedToken> & { readonly id: number };
const configSchema = specialsSchema.extend({
  tokenizer_class: z.string().nullish(),
  do_lower_case: z.boolean().default(true),
  tokenize_chinese_chars: z.boolean().default(true),
  strip_accents: z.boolean().nullable().default(null),
  added_tokens_decoder: z.record(z.string().regex(/^\d{1,9}$/), addedToken).default({}),
});

/** Of two equal lines, the later one counts. */
function idsIn(vocabulary: string): Map<string, number> {
  const lines = vocabulary.replace(/\r?\n$/, "").split(/\r?\n/);
  return new Map(lines.map((piece, id) => [piece, id]));
}

/** `texts` has the repository's files by name. */
export function wordPieceTokenizer(texts: Readonly<Record<string, string | undefined>>): string {
  const read = <T>(schema: z.ZodType<T>, file: string): T => parsePythonJsonAs(schema, texts[file] ?? "{}", file);
  const config = read(configSchema, "tokenizer_config.json");
  if (config.tokenizer_class && !PLAIN_CLASSES.test(config.tokenizer_class)) {
    throw invalid(`it has no tokenizer.json, and its ${quote(config.tokenizer_class)} is not plain WordPiece`);
  }
  const map = read(specialsSchema, "special_tokens_map.json");
  const named = (role: keyof typeof USUAL_SPECIALS): string => map[role] ?? config[role] ?? USUAL_SPECIALS[role];
  const vocabulary = idsIn(texts[VOCABULARY_FILE] ?? "");
  const extraIds = new Map(Object.entries(read(z.record(z.string(), z.int().min(0)), ADDED_TOKENS_FILE)));
  const specials = new Set([
    ...(["unk_token", "cls_token", "sep_token", "pad_token", "mask_token"] as const).map(named),
    ...(map.additional_special_tokens ?? config.additional_special_tokens ?? []),
  ]);

  const added = new Map<string, AddedToken>();
  for (const content of [...specials, ...extraIds.keys()]) {
    const id = vocabulary.get(content) ?? extraIds.get(content);
    if (id !== undefined) added.set(content, { id, ...addedToken.parse({ content, special: specials.has(content) }) });
  }
  for (const [id, token] of Object.entries(config.added_tokens_decoder)) {
    added.set(token.content, { id: Number(id), ...token });
  }
  function required(role: keyof typeof USUAL_SPECIALS): [string, number] {
    const token = added.get(named(role));
    if (!token) throw invalid(`${VOCABULARY_FILE} lacks ${quote(named(role))}, which is its ${role}`);
    return [token.content, token.id];
  }

  return JSON.stringify({
    version: "1.0",
    // The library numbers the tokens that are not in the vocabulary in the order that it meets them.
    added_tokens: [...added.values()].sort((a, b) => a.id - b.id),
    normalizer: {
      type: "BertNormalizer",
      clean_text: true,
      handle_chinese_chars: config.tokenize_chinese_chars,
      strip_accents: config.strip_accents,
      lowercase: config.do_lower_case,
    },
    pre_tokenizer: { type: "BertPreTokenizer" },
    post_processor: { type: "BertProcessing", sep: required("sep_token"), cls: required("cls_token") },
    decoder: { type: "WordPiece", prefix: "##", cleanup: true },
    model: {
      type: "WordPiece",
      unk_token: required("unk_token")[0],
      continuing_subword_prefix: "##",
      max_input_chars_per_word: 100,
      vocab: Object.fromEntries(vocabulary),
    },
  });
}
