// GGUF's `bert` tokenizer: WordPiece.
import { invalid } from "../../errors.js";
import {
  bySpelling,
  markersOf,
  type Token,
  type TokenizerKeys,
  type TokenizerParts,
  tokensOf,
  vocabOf,
} from "./tokens.js";

/** The file marks the pieces that begin a word, where WordPiece marks those that continue one. */
function respelled(token: Token): Token {
  if (token.text.startsWith("▁")) return { ...token, text: token.text.slice(1) };
  // Older converters leave every token in brackets as it is, such as [unused0].
  return token.kind === "special" || /^\[.+\]$/.test(token.text) ? token : { ...token, text: `##${token.text}` };
}

export function wordPieceParts(keys: TokenizerKeys): TokenizerParts {
  const tokens = tokensOf(keys).map(respelled);
  const spelled = bySpelling(tokens);
  const idOf = (text: string): number | undefined => spelled.get(text)?.id;
  const markers = markersOf(
    {
      ...keys,
      bos_token_id: keys.cls_token_id ?? keys.bos_token_id ?? idOf("[CLS]"),
      seperator_token_id: keys.seperator_token_id ?? keys.eos_token_id ?? idOf("[SEP]"),
      unknown_token_id: keys.unknown_token_id ?? idOf("[UNK]"),
    },
    tokens,
  );
  const { bos, separator, unknown } = markers;
  if (!bos || !separator || !unknown) throw invalid("the GGUF tokenizer lacks one of [CLS], [SEP] and [UNK]");
  // Older files do not say whether the model reads capitals, but its vocabulary shows it.
  const hasCapitals = tokens.some(({ text, kind }) => kind === "normal" && /^[A-Z][a-z]+$/.test(text));
  return {
    tokens: [...spelled.values()],
    markers,
    opening: [bos],
    closing: [separator],
    between: [],
    secondTypeId: keys.token_type_count === 1 ? 0 : 1,
    normalizer: {
      type: "BertNormalizer",
      clean_text: true,
      handle_chinese_chars: true,
      strip_accents: keys["normalizer.strip_accents"] ?? null,
      lowercase: keys["normalizer.lowercase"] ?? !hasCapitals,
    },
    preTokenizer: { type: "BertPreTokenizer" },
    decoder: { type: "WordPiece", prefix: "##", cleanup: true },
    model: {
      type: "WordPiece",
      unk_token: unknown.text,
      continuing_subword_prefix: "##",
      max_input_chars_per_word: 100,
      vocab: vocabOf(spelled),
    },
  };
}
