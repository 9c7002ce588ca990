// A made-up byte-level BPE tokenizer of any size, built like Qwen's: what a vocabulary costs depends on its size.
import { byteLevelSpelling } from "../shared/text/token-bytes.js";

export const QWEN_VOCABULARY = 151_936;

/** The last ids, in this order. */
const SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const WORD_PATTERN =
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
/** Commonest first. */
const LETTERS = [..."etaoinsrhldcumfpgwybvkxjqz"];
const PUNCTUATION = [...`",:.)(}{][;'-/\\=_*><!?$#&|+@%~^`];
const CYRILLIC = charactersFrom(0x430, 32);
const CHINESE = charactersFrom(0x4e00, 6000);
const LONGEST_RUN = 128;

function charactersFrom(first: number, count: number): string[] {
  return Array.from({ length: count }, (_, index) => String.fromCodePoint(first + index));
}

/** Words in a few scripts, and clusters of punctuation, in about a real vocabulary's proportions. */
function* words(): Generator<string[]> {
  let state = 1;
  function random(): number {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  }
  const run = (alphabet: readonly string[], most: number): string[] =>
    Array.from({ length: 1 + random() * most }, () => alphabet[Math.floor(random() ** 2 * alphabet.length)]);
  for (const character of " -") yield Array.from({ length: LONGEST_RUN }, () => character);
  while (true) {
    const kind = random();
    const space = random() < 0.5 ? [" "] : [];
    if (kind < 0.45) yield [...space, ...run(LETTERS, 9)];
    else if (kind < 0.6) yield [...space, run(LETTERS, 1)[0].toUpperCase(), ...run(LETTERS, 7)];
    else if (kind < 0.7) yield [...space, ...run(PUNCTUATION, 3), ...(random() < 0.3 ? ["\n"] : [])];
    else if (kind < 0.8) yield [...space, ...run(CYRILLIC, 5)];
    else yield run(CHINESE, 3);
  }
}

/** The contents of a tokenizer.json with `size` tokens, the last of which is `<|im_end|>`. The same each time. */
export function largeTokenizer(size = QWEN_VOCABULARY): object {
  const ordinary = size - SPECIAL_TOKENS.length;
  const ids = new Map(Array.from({ length: 256 }, (_, byte) => [byteLevelSpelling(Uint8Array.of(byte)), byte]));
  const merges: string[] = [];
  function merge(left: string, right: string): string {
    if (ids.size < ordinary && !ids.has(left + right)) {
      ids.set(left + right, ids.size);
      merges.push(`${left} ${right}`);
    }
    return left + right;
  }
  for (const word of words()) {
    if (ids.size === ordinary) break;
    word.map((character) => [...byteLevelSpelling(Buffer.from(character))].reduce(merge)).reduce(merge);
  }
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  const split = { type: "Split", pattern: { Regex: WORD_PATTERN }, behavior: "Isolated", invert: false };
  return {
    version: "1.0",
    added_tokens: SPECIAL_TOKENS.map((content, index) => ({ id: ordinary + index, content, ...flags })),
    normalizer: { type: "NFC" },
    pre_tokenizer: { type: "Sequence", pretokenizers: [split, byteLevel] },
    post_processor: byteLevel,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(ids), merges },
  };
}
