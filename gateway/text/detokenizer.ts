import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { ownTurn } from "../event-loop.js";

/** For one turn of the event loop, in which each token may be written with 20 alternatives for each choice. */
const TOKENS_AT_ONCE = 256;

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

/** The text that each token of a whole text completes, special tokens included, a few tokens at a time. */
export async function* spellOut(
  tokenizer: Tokenizer,
  ids: readonly number[],
  signal: AbortSignal,
): AsyncGenerator<string[]> {
  const detokenizer = new Detokenizer(tokenizer, true);
  for (let start = 0; start < ids.length; start += TOKENS_AT_ONCE) {
    await ownTurn();
    signal.throwIfAborted();
    const pieces = ids.slice(start, start + TOKENS_AT_ONCE).map((id) => detokenizer.push(id));
    if (start + pieces.length === ids.length) pieces[pieces.length - 1] += detokenizer.flush();
    yield pieces;
  }
}
