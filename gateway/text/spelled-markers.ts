// A model that quotes a marker spells it in ordinary tokens. Parsers read text, so a mark inside tells the two apart.

/** A noncharacter. */
const MARK = "\uFDD3";

export function withoutSpellingMarks(text: string): string {
  return text.replaceAll(MARK, "");
}

/** Marks the markers that one reply's ordinary tokens spell. */
export class SpelledMarkers {
  private readonly longest: number;
  /** The end of the text since the last special token. */
  private recent = "";

  constructor(private readonly markers: readonly string[]) {
    this.longest = Math.max(0, ...markers.map(({ length }) => length));
  }

  /** The mark goes before a marker's last character, which is always in this piece, so no text is held back. */
  push(piece: string, isSpecial: boolean): string {
    if (isSpecial || this.markers.length === 0) {
      this.recent = "";
      return piece;
    }
    let marked = "";
    for (const character of piece) {
      this.recent = (this.recent + character).slice(-this.longest);
      marked += this.markers.some((marker) => this.recent.endsWith(marker)) ? MARK + character : character;
    }
    return marked;
  }
}
