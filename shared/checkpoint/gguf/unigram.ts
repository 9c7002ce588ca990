// GGUF's `t5` tokenizer: SentencePiece's Unigram, as in T5 and XLM-RoBERTa.
import { isUtf8 } from "node:buffer";
import { invalid } from "../../errors.js";
import { bySpelling, framingOf, markersOf, type TokenizerKeys, type TokenizerParts, tokensOf } from "./tokens.js";

/** The score of an id that no text should become. */
const NEVER = -10_000;

/**
 * A character map is a trie's length, the trie as a double array, and the replacement strings. The library follows
 * its offsets unchecked, and panics at one that points outside.
 */
function isSound(map: Buffer): boolean {
  const trieBytes = map.length >= 4 ? map.readUInt32LE(0) : 0;
  if (trieBytes === 0 || trieBytes % 4 !== 0 || 4 + trieBytes > map.length) return false;
  const [units, strings] = [trieBytes / 4, map.subarray(4 + trieBytes)];
  const unitAt = (at: number): number => map.readUInt32LE(4 + 4 * at);
  for (let at = 0; at < units; at++) {
    const unit = unitAt(at);
    const isValue = unit >>> 31 === 1;
    if (isValue && at > 0) continue;
    const children = at ^ ((unit >>> 10) << ((unit & 0x200) >>> 6));
    if (isValue || (children | 0xff) >= units) return false;
    if ((unit & 0x100) === 0) continue;
    const start = unitAt(children) & 0x7fffffff;
    if (start >= strings.length || (strings[start] & 0xc0) === 0x80) return false;
  }
  return isUtf8(strings);
}

function normalizerOf({ precompiled_charsmap = [] }: TokenizerKeys): object | null {
  if (precompiled_charsmap.length === 0) return null;
  const map = Buffer.from(precompiled_charsmap);
  if (!isSound(map)) throw invalid("the GGUF tokenizer's precompiled_charsmap is damaged");
  return { type: "Precompiled", precompiled_charsmap: map.toString("base64") };
}

export function unigramParts(keys: TokenizerKeys): TokenizerParts {
  const { scores, eos_token_id = 1, add_space_prefix, remove_extra_whitespaces } = keys;
  if (!scores) throw invalid("the GGUF tokenizer is Unigram, but has no scores");
  const named = { ...keys, eos_token_id };
  const tokens = tokensOf(named);
  const spelled = bySpelling(tokens);
  const markers = markersOf(named, tokens);
  if (!markers.unknown) throw invalid("the GGUF tokenizer is Unigram, but has no unknown token");
  // A token's id is its place in the list, so only the padding at the end can be left out.
  const listed = tokens.slice(0, tokens.findLastIndex(({ kind }) => kind !== "unused") + 1);
  const vocab = listed.map(({ id, text }) =>
    spelled.get(text)?.id === id ? [text, scores[id]] : [`[PAD ${id}]`, NEVER],
  );
  const metaspace = { type: "Metaspace", replacement: "▁", prepend_scheme: add_space_prefix ? "always" : "never" };
  // Without a prefix for each word, splitting at spaces would lose them.
  const splitsWords = remove_extra_whitespaces && add_space_prefix;
  const squeeze = { type: "Replace", pattern: { Regex: String.raw`\A +| +\z|(?<= ) +` }, content: "" };
  const normalizers = [normalizerOf(keys), remove_extra_whitespaces && !splitsWords ? squeeze : null];
  return {
    tokens: [...spelled.values()],
    markers,
    ...framingOf(keys, markers, { bos: false, eos: true }),
    normalizer: { type: "Sequence", normalizers: normalizers.filter((step) => step !== null) },
    preTokenizer: splitsWords
      ? { type: "Sequence", pretokenizers: [{ type: "WhitespaceSplit" }, metaspace] }
      : metaspace,
    decoder: metaspace,
    model: { type: "Unigram", unk_id: markers.unknown.id, vocab },
  };
}
