// How byte-level tokenizers split a text into words. A GGUF file holds only a name, in `tokenizer.ggml.pre`.
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";

export interface PreTokenizer {
  /** Each splits what the one before left. They are in Oniguruma's syntax, as in tokenizer.json. */
  readonly patterns: readonly string[];
  /** Whether the text is first put in Unicode's form NFC. */
  readonly composes?: boolean;
  /** Whether a word that is in the vocabulary is one token, even if no merges lead to it. */
  readonly ignoresMerges?: boolean;
  /** For files without `add_bos_token` or `add_eos_token`. */
  readonly addsBos?: boolean;
  readonly addsEos?: boolean;
}

const r = String.raw;
const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
/** A word may begin with one space or punctuation mark. */
const LEAD = r`[^\r\n\p{L}\p{N}]?`;
const SPACES = r`\s*[\r\n]+|\s+(?!\S)|\s+`;
const UPPER = r`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = r`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const DIGIT = r`\p{N}`;
const DIGITS = r`\p{N}{1,3}`;

const GPT2 = r`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const BLOOM = r` ?[^(\s|.,!?…。，、।۔،)]+`;
const QWEN35 = r`${CONTRACTION}|${LEAD}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${SPACES}`;
const SEED_CODER = r`${CONTRACTION}|${LEAD}\p{L}+|\p{N}| ?[^\s\p{L}\p{N}\r\n]+|${SPACES}`;

function gpt4(number: string): string {
  return r`${CONTRACTION}|${LEAD}\p{L}+|${number}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`;
}

/** Splits camelCase too. */
function casedWords(upper: string, lower: string, ending: string): string {
  return `${LEAD}${upper}*${lower}+${ending}|${LEAD}${upper}+${lower}*${ending}`;
}

function gpt4o(number: string, ending: string): string {
  return r`${casedWords(UPPER, LOWER, ending)}|${number}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;
}

const KIMI_WORDS = casedWords(r`[${UPPER}&&[^\p{Han}]]`, r`[${LOWER}&&[^\p{Han}]]`, `${CONTRACTION}?`);
const KIMI_K2 = r`\p{Han}+|${KIMI_WORDS}|${DIGITS}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`;

const DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+";
/** The original lists the letters that have case, and leaves these out. */
const DEEPSEEK_GAPS =
  "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\uab6f\u{10570}-\u{105bc}\u{10d50}-\u{10d85}\u{16e40}-\u{1dfff}";
const DEEPSEEK_LLM = [
  r`[\r\n]`,
  r`\s?[\p{Lu}\p{Ll}\p{Lt}&&[^${DEEPSEEK_GAPS}]]+`,
  r`\s?[!-/:-~！-／：-～‘-‟\x{3000}-。]+`,
  r`\s+$`,
  DEEPSEEK_CJK,
  r`\p{N}+`,
];
const DEEPSEEK_V3 = [
  DIGITS,
  "[\u4e00-\u9fa5\u3040-\u30ff]+",
  r`[!-/:-@\[-\x60{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|${SPACES}`,
];

const TABLE: readonly (readonly [names: readonly string[], PreTokenizer])[] = [
  [["default"], { patterns: [r`[\p{P}$+<=>^~|]+`, GPT2, r`\p{N}+`, "[0-9]{3}"] }],
  [["falcon"], { patterns: [r`[\p{P}$+<=>^~|\x60]+`, GPT2, "[0-9]{3}"] }],
  [
    ["gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "jais", "trillion", "granite-docling"],
    { patterns: [GPT2] },
  ],
  [["mpt", "olmo"], { patterns: [GPT2], composes: true }],
  [["modern-bert"], { patterns: [GPT2], composes: true, addsBos: true, addsEos: true }],
  [
    ["roberta-bpe", "jina-v1-en", "jina-v2-code", "jina-v2-de", "jina-v2-es"],
    { patterns: [GPT2], addsBos: true, addsEos: true },
  ],
  [["smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b"], { patterns: [DIGIT, GPT2] }],
  [["command-r"], { patterns: [DIGIT, GPT2], composes: true }],
  [
    ["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2"],
    { patterns: [gpt4(DIGITS)], ignoresMerges: true, addsBos: true },
  ],
  [["smaug-bpe", "glm4", "chatglm-bpe"], { patterns: [gpt4(DIGITS)], ignoresMerges: true }],
  [["dbrx"], { patterns: [gpt4(DIGITS)] }],
  [["minicpm5"], { patterns: [DIGITS, gpt4(r`\p{N}+`)], ignoresMerges: true }],
  [["qwen2", "deepseek-r1-qwen", "f2llmv2"], { patterns: [gpt4(DIGIT)], composes: true }],
  [["stablelm2", "megrez", "kormo", "hunyuan"], { patterns: [gpt4(DIGIT)] }],
  [["qwen35"], { patterns: [QWEN35], composes: true }],
  [["seed-coder"], { patterns: [SEED_CODER] }],
  [["tekken"], { patterns: [gpt4o(DIGIT, "")], ignoresMerges: true, addsBos: true }],
  [["gpt-4o", "llama4"], { patterns: [gpt4o(DIGITS, `${CONTRACTION}?`)], ignoresMerges: true }],
  [["kanana2", "minimax-m2"], { patterns: [gpt4o(DIGITS, `${CONTRACTION}?`)] }],
  [["kimi-k2"], { patterns: [KIMI_K2], ignoresMerges: true }],
  [["deepseek-llm"], { patterns: DEEPSEEK_LLM }],
  [["deepseek-coder"], { patterns: [r`[\r\n]`, r`\s?\p{L}+`, r`\s?\p{P}+`, DEEPSEEK_CJK, DIGIT] }],
  [["deepseek-v3", "hunyuan-dense"], { patterns: DEEPSEEK_V3 }],
  [["bloom", "poro-chat", "gpt3-finnish"], { patterns: [BLOOM] }],
  [["viking"], { patterns: [BLOOM, DIGIT] }],
];

export const PRE_TOKENIZERS: ReadonlyMap<string, PreTokenizer> = new Map(
  TABLE.flatMap(([names, preTokenizer]) => names.map((name) => [name, preTokenizer] as const)),
);

/** A guess at an unknown one would give wrong tokens, and no error. */
export function preTokenizerNamed(name: string | undefined): PreTokenizer {
  const found = PRE_TOKENIZERS.get(name || "default");
  if (found) return found;
  throw invalid(`the GGUF pre-tokenizer ${quote(name)} is not supported; use the model's safetensors instead`);
}
