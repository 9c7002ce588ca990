// SentencePiece's BPE. GGUF's `llama` tokenizer has a score for each token and no merges, and its `gemma4` has merges.
import { invalid } from "../../errors.js";
import { impliedMerges, statedMerges } from "./merges.js";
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

/** Phi-3's other special and added tokens swallow the white space after them, which its files do not record. */
const PHI3_KEEPS_SPACE = new Set(["<unk>", "<s>", "<|endoftext|>"]);
/** Special in Gemma 4's own tokenizer. The converter marks them as added, so that llama.cpp prints them. */
const GEMMA4_MARKERS = new Set([
  '<|"|>',
  "<|channel>",
  "<channel|>",
  "<|tool_call>",
  "<tool_call|>",
  "<|tool_response>",
  "<tool_response|>",
]);

const isSpaces = (text: string): boolean => /^▁+$/.test(text);

/** The converter respells Gemma's added runs of "▁" with spaces. */
function withSpaceMarks(tokens: readonly Token[]): Token[] {
  const taken = new Set(tokens.map(({ text }) => text).filter(isSpaces));
  return tokens.map((token) => {
    const text = token.kind === "added" ? token.text.replaceAll(" ", "▁") : "";
    return isSpaces(text) && !taken.has(text) ? { ...token, text } : token;
  });
}

/**
 * The tokens that merges make, first to last. SentencePiece takes added tokens before all else, and gives ties to the
 * leftmost pair, which for runs of spaces comes to the longest run. Some files have one score for every token; there,
 * the order of ids is the order of training.
 */
function inMergeOrder(tokens: Iterable<Token>, scores: readonly number[]): Token[] {
  const all = [...tokens];
  const runs = all.filter(({ text }) => isSpaces(text)).sort((a, b) => b.text.length - a.text.length);
  const words = all.filter(({ text, kind }) => kind === "normal" && !isSpaces(text));
  const scored = [...words, ...runs.filter(({ kind }) => kind === "normal")];
  scored.sort((a, b) => (scores[b.id] ?? 0) - (scores[a.id] ?? 0));
  return [...runs.filter(({ kind }) => kind === "added"), ...scored];
}

function partsOf(keys: TokenizerKeys, tokens: readonly Token[], merges?: readonly string[]): TokenizerParts {
  const { add_space_prefix = true } = keys;
  const spelled = bySpelling(tokens);
  const markers = markersOf(keys, tokens);
  const replace = (from: string, content: string): object => ({ type: "Replace", pattern: { String: from }, content });
  const [prepend, strip] = add_space_prefix
    ? [[{ type: "Prepend", prepend: "▁" }], [{ type: "Strip", content: " ", start: 1, stop: 0 }]]
    : [[], []];
  return {
    tokens: [...spelled.values()],
    markers,
    ...framingOf(keys, markers, { bos: true, eos: false }),
    normalizer: { type: "Sequence", normalizers: [...prepend, replace(" ", "▁")] },
    preTokenizer: null,
    decoder: { type: "Sequence", decoders: [replace("▁", " "), { type: "ByteFallback" }, { type: "Fuse" }, ...strip] },
    model: {
      type: "BPE",
      unk_token: markers.unknown?.text,
      fuse_unk: true,
      byte_fallback: true,
      vocab: vocabOf(spelled),
      merges: merges ? statedMerges(merges, spelled) : impliedMerges(inMergeOrder(spelled.values(), keys.scores ?? [])),
    },
    stripsAfter: (text) => keys.architecture === "phi3" && !PHI3_KEEPS_SPACE.has(text),
  };
}

export function sentencePieceParts(keys: TokenizerKeys): TokenizerParts {
  const { bos_token_id = 1, eos_token_id = 2 } = keys;
  const named = { ...keys, bos_token_id, eos_token_id };
  return partsOf(named, withSpaceMarks(tokensOf(named)));
}

export function gemma4Parts(keys: TokenizerKeys): TokenizerParts {
  if (!keys.merges) throw invalid("the GGUF tokenizer is Gemma 4's, but has no merges");
  const tokens = tokensOf(keys).map(
    (token): Token => (GEMMA4_MARKERS.has(token.text) ? { ...token, kind: "special" } : token),
  );
  // The model needs its first token, though some files say not to add it.
  return partsOf({ ...keys, add_bos_token: true, add_space_prefix: false }, tokens, keys.merges);
}
