import { expect, it } from "vitest";
import { seeded } from "../support/fixtures.js";
import { accepts, compiled, walk } from "../support/grammar.js";

const SUMS = String.raw`
# Sums, a line for each
root ::= (sum "\n"){1,3}
sum ::=
  term ( [-+] term )*   # no spaces
term ::= [1-9] [0-9]{0,2} | "(" sum ")"
`;

it.each([
  [SUMS, ["1+(20-(3))\n", "1\n2\n3\n"], ["", "1+\n", "(1\n", "1000\n", "1\n2\n3\n4\n"]],
  ['root ::= "yes" | "no" |', ["yes", "no", ""], ["ye", "yesno"]],
  [String.raw`root ::= [^"\\\x00-\x1F]+ "\t\"" .`, ['é中\t"😀'], ['"\t"a', 'a\t"']],
  [String.raw`root ::= [ぁ-ゟ\]-]{2} "\u00e9\U0001F600"?`, ["あ]", "-んé😀"], ["あ", "アあ"]],
  ['root ::= a-b_1* "c"\r\na-b_1 ::= "a"? "b"*', ["c", "abbac"], ["ca"]],
  [
    'root ::= term "+" root | term\nterm ::= atom "*" term | atom\natom ::= "1" | "(" root ")"',
    [`${"(".repeat(30)}1${"+1)*1".repeat(30)}`],
    [`${"(".repeat(30)}1${")".repeat(29)}`],
  ],
  ['root ::= "a" root "b" | ""', ["", "aaabbb"], ["aab"]],
])("follows %j", (gbnf, good, bad) => {
  const { start } = compiled({ gbnf });
  expect([...good, ...bad].filter((text) => accepts(start, text))).toEqual(good);
});

it("leads random tokens to texts of the grammar", () => {
  const { start } = compiled({ gbnf: SUMS });
  const random = seeded(1);
  for (let round = 0; round < 30; round++) {
    const { end, text } = walk(start, random);
    let flat = text;
    while (/\(\d+([-+]\d+)*\)/.test(flat)) flat = flat.replace(/\(\d+([-+]\d+)*\)/, "1");
    expect([end, flat]).toEqual(["stop", expect.stringMatching(/^([1-9]\d{0,2}([-+][1-9]\d{0,2})*\n){1,3}$/)]);
  }
});

it("does not count a first space that will be taken off", () => {
  const { start } = compiled({ gbnf: 'root ::= "a" | " b"', dropsFirstSpace: true });
  expect(["a", " a", " b", "  b"].filter((text) => accepts(start, text))).toEqual(["a", " a", "  b"]);
});

it.each([
  ['answer ::= "a"', "no rule named root"],
  ["root ::= word", '"word" is not defined'],
  ['root ::= "a"\nb ::= ("c"', "line 2"],
  ['root ::= "a', 'expected "'],
  ['root ::= "\\q"', "unknown escape"],
  ['root ::= sum\nsum ::= "x"? sum "+" | "1"', '"sum" is left-recursive'],
  ['root ::= "a" root', '"root" can never be finished'],
  ['root ::= "a"{3,2}', "wrong way round"],
  ["root ::= <think>", "tokens cannot be named"],
  [`root ::= ${"(".repeat(100_000)}`, "too deeply nested"],
])("refuses a bad grammar (%#), saying why", (gbnf, why) => {
  expect(() => compiled({ gbnf })).toThrow(why);
});
