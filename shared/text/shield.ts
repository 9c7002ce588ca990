// Keeps special-token spellings in untrusted text from being read as those tokens, by putting a mark inside each.
import { randomInt } from "node:crypto";

const PRIVATE_USE = [0xf0000, 0xffffe] as const;
/** A mark is five UTF-16 units, and at most one follows each character. */
export const MAX_SHIELD_GROWTH = 6;

/** Plain data, so that another process can shield text too. */
export interface ShieldRules {
  /** Matches any special token's spelling. */
  readonly pattern: RegExp;
  /** The mark for each spelling. The tokenizer removes the marks once it has looked for special tokens. */
  readonly marks: ReadonlyMap<string, string>;
}

/** A noncharacter and two random characters, so that no text has it by chance and no client knows it. */
export function newMark(): string {
  return String.fromCodePoint(0xfdd0, randomInt(...PRIVATE_USE), randomInt(...PRIVATE_USE));
}

export function shieldRules(marks: ReadonlyMap<string, string>): ShieldRules {
  const spellings = [...marks.keys()]
    // A single character has no inside.
    .filter((spelling) => [...spelling].length > 1)
    .sort((a, b) => b.length - a.length)
    .map((spelling) => spelling.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return { pattern: new RegExp(spellings.join("|") || "(?!)", "g"), marks };
}

export function shield({ pattern, marks }: ShieldRules, text: string): string {
  let shielded = text;
  // Spellings may overlap, so marking one can leave another whole.
  while (shielded.search(pattern) >= 0) {
    shielded = shielded.replace(pattern, (spelling) => {
      const [first] = spelling;
      return first + marks.get(spelling) + spelling.slice(first.length);
    });
  }
  return shielded;
}
