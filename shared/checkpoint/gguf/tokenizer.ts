// The text side of a GGUF file, as the files that a safetensors model keeps beside its weights.
import { z } from "zod";
import { invalid, parseAs } from "../../errors.js";
import { quote } from "../../format.js";
import { byteLevelParts } from "./byte-level.js";
import type { Metadata } from "./header.js";
import { gemma4Parts, sentencePieceParts } from "./sentence-piece.js";
import { type Markers, type Token, type TokenizerKeys, type TokenizerParts, tokenizerKeysOf } from "./tokens.js";
import { unigramParts } from "./unigram.js";
import { wordPieceParts } from "./word-piece.js";

const KINDS = new Map<string, (keys: TokenizerKeys) => TokenizerParts>([
  ["gpt2", byteLevelParts],
  ["llama", sentencePieceParts],
  ["gemma4", gemma4Parts],
  ["bert", wordPieceParts],
  ["t5", unigramParts],
]);

/** Undoes float32's rounding, which turns 0.6 into 0.6000000238. A bad recommendation is dropped. */
const setting = z
  .number()
  .transform((value) => Number(value.toPrecision(6)))
  .optional()
  .catch(undefined);

const settingsSchema = z.object({
  "tokenizer.ggml.model": z.string(),
  "tokenizer.chat_template": z.string().optional(),
  "tokenizer.chat_template.tool_use": z.string().optional(),
  "general.sampling.temp": setting,
  "general.sampling.top_k": setting,
  "general.sampling.top_p": setting,
  "general.sampling.min_p": setting,
  "general.sampling.penalty_repeat": setting,
});
type Settings = z.infer<typeof settingsSchema>;

function postProcessorOf({ opening, closing, between, secondTypeId = 0 }: TokenizerParts): object | null {
  const used = [...opening, ...closing, ...between];
  if (used.length === 0) return null;
  const put = (tokens: readonly Token[], type_id: number): object[] =>
    tokens.map(({ text }) => ({ SpecialToken: { id: text, type_id } }));
  const first = [...put(opening, 0), { Sequence: { id: "A", type_id: 0 } }, ...put(closing, 0)];
  const second = [...put(between, 0), { Sequence: { id: "B", type_id: secondTypeId } }, ...put(closing, secondTypeId)];
  return {
    type: "TemplateProcessing",
    single: first,
    pair: [...first, ...second],
    special_tokens: Object.fromEntries(used.map(({ id, text }) => [text, { id: text, ids: [id], tokens: [text] }])),
  };
}

function tokenizerFile(parts: TokenizerParts): object {
  const { tokens, markers, normalizer, preTokenizer, decoder, model, stripsAfter } = parts;
  const added = tokens.filter(({ kind }) => kind === "special" || kind === "added");
  return {
    version: "1.0",
    added_tokens: added.map(({ id, text, kind }) => ({
      id,
      content: text,
      single_word: false,
      // RoBERTa's mask stands for a word and the space before it. Gemma's `<mask>` is not such a token.
      lstrip: id === markers.mask?.id && text === "<mask>" && parts.closing.length > 0,
      rstrip: stripsAfter?.(text) ?? false,
      normalized: false,
      special: kind === "special",
    })),
    normalizer,
    pre_tokenizer: preTokenizer,
    post_processor: postProcessorOf(parts),
    decoder,
    model,
  };
}

function tokenizerConfig({ markers, opening }: TokenizerParts, settings: Settings): object {
  const [plain, withTools] = [settings["tokenizer.chat_template"], settings["tokenizer.chat_template.tool_use"]];
  const named = [
    { name: "default", template: plain },
    { name: "tool_use", template: withTools },
  ];
  return {
    bos_token: markers.bos?.text,
    eos_token: markers.eos?.text,
    pad_token: markers.pad?.text,
    unk_token: markers.unknown?.text,
    mask_token: markers.mask?.text,
    add_bos_token: opening.length > 0,
    chat_template: withTools ? named.filter(({ template }) => template) : plain || undefined,
  };
}

function generationConfig({ bos, ends }: Markers, keys: TokenizerKeys, settings: Settings): object {
  return {
    bos_token_id: bos?.id,
    eos_token_id: ends,
    // llama.cpp also drops ids that are outside the vocabulary.
    suppress_tokens: keys.suppress_tokens?.filter((id) => id >= 0 && id < keys.tokens.length),
    temperature: settings["general.sampling.temp"],
    top_k: settings["general.sampling.top_k"],
    top_p: settings["general.sampling.top_p"],
    min_p: settings["general.sampling.min_p"],
    repetition_penalty: settings["general.sampling.penalty_repeat"],
  };
}

/** Runs `textsOf` where it will stall nothing. */
export type MakeTexts = (metadata: Metadata) => Promise<Record<string, string>>;

/** The contents of tokenizer.json, tokenizer_config.json and generation_config.json, from a header's keys. */
export function textsOf(metadata: Metadata): Record<string, string> {
  if (metadata["tokenizer.ggml.model"] === undefined) throw invalid("the GGUF file has no tokenizer");
  const settings = parseAs(settingsSchema, metadata, "the GGUF header");
  const kind = settings["tokenizer.ggml.model"];
  const partsOf = KINDS.get(kind);
  if (!partsOf) {
    throw invalid(`the GGUF tokenizer ${quote(kind)} is not supported; ${[...KINDS.keys()].join(", ")} are`);
  }
  const keys = tokenizerKeysOf(metadata);
  const parts = partsOf(keys);
  return {
    "tokenizer.json": JSON.stringify(tokenizerFile(parts)),
    "tokenizer_config.json": JSON.stringify(tokenizerConfig(parts, settings)),
    "generation_config.json": JSON.stringify(generationConfig(parts.markers, keys, settings)),
  };
}
