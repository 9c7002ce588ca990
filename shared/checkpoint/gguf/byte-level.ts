// GGUF's `gpt2` tokenizer: byte-level BPE.
import { invalid } from "../../errors.js";
import { impliedMerges, statedMerges } from "./merges.js";
import { preTokenizerNamed } from "./pre-tokenizers.js";
import {
  bySpelling,
  framingOf,
  markersOf,
  type TokenizerKeys,
  type TokenizerParts,
  tokensOf,
  vocabOf,
} from "./tokens.js";

const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };

export function byteLevelParts(keys: TokenizerKeys): TokenizerParts {
  const { patterns, composes, ignoresMerges = false, addsBos = false, addsEos = false } = preTokenizerNamed(keys.pre);
  if (!keys.merges && !keys.merges_by_rank) throw invalid("the GGUF tokenizer is byte-level BPE, but has no merges");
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
      merges: keys.merges
        ? statedMerges(keys.merges, spelled)
        : impliedMerges(tokens.filter(({ kind }) => kind === "normal")),
    },
  };
}
