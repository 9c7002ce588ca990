import type { Tokenizer } from "../../shared/text/tokenizer.js";

/** Turns tokens into text as they come, holding back the bytes of an unfinished character. */
export class Detokenizer {
  private readonly decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  private dropSpace: boolean;

  /** `startsText`: the tokens begin a text, so a space that the tokenizer puts before one is not part of it. */
  constructor(
    private readonly tokenizer: Pick<Tokenizer, "bytesOf" | "prefixesSpace">,
    startsText: boolean,
  ) {
    this.dropSpace = startsText && tokenizer.prefixesSpace;
  }

  push(id: number): string {
    const bytes = this.tokenizer.bytesOf(id);
    const skip = this.dropSpace && bytes[0] === 0x20 ? 1 : 0;
    this.dropSpace = false;
    return this.decoder.decode(bytes.subarray(skip), { stream: true });
  }

  /** U+FFFD for a character that was cut off; otherwise nothing. */
  flush(): string {
    return this.decoder.decode();
  }
}

/** The text that each token of a whole text completes, special tokens included. */
export function spellOut(tokenizer: Tokenizer, ids: readonly number[]): string[] {
  const detokenizer = new Detokenizer(tokenizer, true);
  return ids.map((id, index) => detokenizer.push(id) + (index === ids.length - 1 ? detokenizer.flush() : ""));
}
