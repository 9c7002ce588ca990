import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Token } from "./tokens.js";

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
