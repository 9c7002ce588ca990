import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { Detokenizer } from "./detokenizer.js";
import { SpelledMarkers } from "./spelled-markers.js";

export interface Spelling {
  /** False when a reply continues its prompt's text. */
  readonly startsText: boolean;
  /** Special tokens to spell out, for a parser further on. */
  readonly markers?: readonly string[];
  /** Those of them that the parser must not find where ordinary tokens spell them. */
  readonly exactMarkers?: readonly string[];
}

/** Turns one reply's tokens into the text that parsers read. */
export class Speller {
  /** The length of the text so far, without the marks that `SpelledMarkers` adds. */
  length = 0;
  private readonly detokenizer: Detokenizer;
  private readonly markers: readonly (number | undefined)[];
  private readonly spelled: SpelledMarkers;

  constructor(
    private readonly tokenizer: Tokenizer,
    { startsText, markers = [], exactMarkers = [] }: Spelling,
    private readonly endTokens: readonly number[],
  ) {
    this.detokenizer = new Detokenizer(tokenizer, startsText);
    this.markers = markers.map((marker) => tokenizer.idOf(marker));
    this.spelled = new SpelledMarkers(exactMarkers);
  }

  /** Undefined for a token that is hidden. */
  push(id: number): string | undefined {
    const isSpecial = this.tokenizer.isSpecial(id);
    if ((isSpecial && !this.markers.includes(id)) || this.endTokens.includes(id)) return undefined;
    const piece = this.detokenizer.push(id);
    this.length += piece.length;
    return this.spelled.push(piece, isSpecial);
  }

  flush(): string {
    return this.detokenizer.flush();
  }
}
