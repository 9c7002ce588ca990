// What a masked language model's tokenizer files say of its mask, and of turning its tokens back into text.
import { z } from "zod";
import type { OpenModel } from "../../shared/checkpoint/open-model.js";
import { parsePythonJsonAs } from "../../shared/errors.js";
import { spelledToken } from "../../shared/text/spelled-token.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";

const fileSchema = z.object({
  mask_token: spelledToken.nullish(),
  pad_token: spelledToken.nullish(),
  clean_up_tokenization_spaces: z.boolean().nullish(),
});

export interface Masking {
  readonly maskId: number | undefined;
  readonly padId: number | undefined;
  /** What transformers does to a text after the tokenizer has decoded it. */
  tidy(text: string): string;
}

const known = new WeakMap<Tokenizer, Masking>();

function withoutStraySpaces(text: string): string {
  return text
    .replace(/ (?=[.?!,])/g, "")
    .replaceAll(" ' ", "'")
    .replace(/ (?=n't|'m|'s|'ve|'re)/g, "");
}

function readMasking(texts: OpenModel["texts"], tokenizer: Tokenizer): Masking {
  const [config, map] = ["tokenizer_config.json", "special_tokens_map.json"].map((file) =>
    parsePythonJsonAs(fileSchema, texts[file] ?? "{}", file),
  );
  // The oldest repositories name no tokens, and leave them to the tokenizer's class.
  const firstId = (...names: (string | null | undefined)[]): number | undefined =>
    names.flatMap((name) => (name ? (tokenizer.idOf(name) ?? []) : [])).at(0);
  // A byte-level tokenizer keeps the text's own spaces.
  const tidies = config.clean_up_tokenization_spaces && tokenizer.prefixesSpace;
  return {
    maskId: firstId(config.mask_token, map.mask_token, "[MASK]", "<mask>"),
    padId: firstId(config.pad_token, map.pad_token, "[PAD]", "<pad>"),
    tidy: tidies ? withoutStraySpaces : (text) => text,
  };
}

export function maskingOf(texts: OpenModel["texts"], tokenizer: Tokenizer): Masking {
  const masking = known.get(tokenizer) ?? readMasking(texts, tokenizer);
  known.set(tokenizer, masking);
  return masking;
}
