// GGUF's `gpt2` tokenizer: byte-level BPE.
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import { preTokenizerNamed } from "./pre-tokenizers.js";
import {
  bySpelling,
  framingOf,
  markersOf,
  type Token,
  type TokenizerKeys,
  type TokenizerParts,
  tokensOf,
  vocabOf,
} from "./tokens.js";

const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };

/** Leaves out merges of tokens that are missing, which the library refuses, and any that would make a special token. */
function mergesOf(merges: readonly string[], spelled: ReadonlyMap<string, Token>): [string, string][] {
  const pairs: [string, string][] = [];
  for (const merge of merges) {
    const space = merge.indexOf(" ", 1);
    if (space < 0) throw invalid(`the GGUF tokenizer's merge ${quote(merge)} is not two tokens with a space between`);
    const [left, right] = [merge.slice(0, space), merge.slice(space + 1)];
    const made = spelled.get(left + right);
    if (made && made.kind !== "special" && spelled.has(left) && spelled.has(right)) pairs.push([left, right]);
  }
  return pairs;
}

export function byteLevelParts(keys: TokenizerKeys): TokenizerParts {
  const { patterns, composes, ignoresMerges = false, addsBos = false, addsEos = false } = preTokenizerNamed(keys.pre);
  if (!keys.merges) throw invalid("the GGUF tokenizer is byte-level BPE, but has no merges");
  const tokens = tokensOf(keys);
  const spelled = bySpelling(tokens);
  const markers = markersOf(keys, tokens);
  const splits = patterns.map((Regex) => ({ type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false }));
  return {
    tokens: [...spelled.values()],
    markers,
    ...framingOf(keys, markers, { bos: addsBos, eos: addsEos }),
    normalizer: composes ? { type: "NFC" } : null,
    preTokenizer: { type: "Sequence", pretokenizers: [...splits, BYTE_LEVEL] },
    decoder: BYTE_LEVEL,
    model: {
      type: "BPE",
      ignore_merges: ignoresMerges,
      vocab: vocabOf(spelled),
      merges: mergesOf(keys.merges, spelled),
    },
  };
}
