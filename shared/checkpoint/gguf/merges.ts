import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import { MAX_MERGES, type Token } from "./tokens.js";

/** Trying every split of a token costs the square of its length. Gemma's 262,144 tokens come to a quarter of this. */
const MAX_SPLITTING_WORK = 2 ** 26;

/** Leaves out merges of tokens that are missing, which the library refuses, and any that would make a special token. */
export function statedMerges(merges: readonly string[], spelled: ReadonlyMap<string, Token>): [string, string][] {
  const pairs: [string, string][] = [];
  for (const merge of merges) {
    const space = merge.indexOf(" ", 1);
    if (space < 0) throw invalid(`the GGUF tokenizer's merge ${quote(merge)} is not two tokens with a space between`);
    const [left, right] = [merge.slice(0, space), merge.slice(space + 1)];
    const made = spelled.get(left + right);
    if (made && made.kind !== "special" && spelled.has(left) && spelled.has(right)) pairs.push([left, right]);
  }
  return pairs;
}

/** Every split of a token into two tokens is a merge. */
export function impliedMerges(ordered: readonly Token[]): [string, string][] {
  const work = ordered.reduce((total, { text }) => total + text.length ** 2, 0);
  if (work > MAX_SPLITTING_WORK) throw invalid("the tokenizer has too many long tokens to work out its merges");
  const known = new Set(ordered.map(({ text }) => text));
  const merges: [string, string][] = [];
  for (const { text } of ordered) {
    for (let at = text.length - 1; at > 0; at--) {
      const [left, right] = [text.slice(0, at), text.slice(at)];
      if (known.has(left) && known.has(right)) merges.push([left, right]);
    }
    if (merges.length > MAX_MERGES) throw invalid(`the tokenizer needs more than ${MAX_MERGES} merges`);
  }
  return merges;
}
