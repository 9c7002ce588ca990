// Finds the punctuation in a reply that Markdown would take for marks, but that belongs to a sum, a range or a name.
// Each such character is swapped for a stand-in while the text is lexed. In doubt it is kept: a stray `*` misleads nobody.

const PUNCTUATION = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";
/** Unicode reserves the 32 code points from here for a program's own use. */
const FIRST_STAND_IN = 0xfdd0;
const STAND_INS = /[\ufdd0-\ufdef]/g;

/** Chinese, Japanese and Korean are left out, because their bold text has no spaces round it. */
const SPACED = String.raw`\p{Script=Latin}\p{Script=Greek}\p{Script=Cyrillic}\p{N}`;
/** Looks back for a `**` that began a word and has not been closed, as in `**App**lication`. */
const NOT_IN_BOLD = String.raw`(?<!(?<![${SPACED})\]/*])\*\*[^\s*][^*\n]*)`;
/** An acronym spelt out, as in `**H**yper**T**ext`. */
const NOT_ROUND_A_CAPITAL = String.raw`(?<!\*\*\p{Lu})(?!\*\*\p{Lu}\*\*)`;

/** A formula stays within one paragraph, and holds no code or link. */
function formula(open: string, close: string): string {
  return String.raw`${open}(?:(?!${open}|\n\s*\n|\]\(http)[^\x60]){1,2000}?${close}`;
}

function anyOf(...patterns: (RegExp | string)[]): RegExp {
  return new RegExp(patterns.map((each) => (typeof each === "string" ? each : each.source)).join("|"), "gu");
}

const TEX = anyOf(
  formula(String.raw`\\\(`, String.raw`\\\)`),
  formula(String.raw`\\\[`, String.raw`\\\]`),
  formula(String.raw`\$\$`, String.raw`\$\$`),
  // Pandoc's rule for telling a formula from two prices, narrowed for "($)" and "$/hour".
  /(?<![\w\\$])\$[^\s$`*)/][^$`\n]{0,2000}(?<![\s\\])\$(?!\w)/,
);

const STARS = anyOf(
  // 3*x*y, (a+b)*(c+d), 长*宽*高, .*name
  /(?<=[\p{L}\p{N})\]}!%.])\*(?=[\p{L}\p{N}([{√]|[-.][\p{L}\p{N}])/u,
  // x**2, a**b, (a+b)**(c+d)
  String.raw`(?<=[${SPACED})\]])\*\*(?=[-.]?\d)`,
  String.raw`(?<=[${SPACED})\]])${NOT_IN_BOLD}${NOT_ROUND_A_CAPITAL}\*\*(?=[${SPACED}(])`,
  // *.py, src/*, test_*, x^*, /* a comment */
  /(?<!\*)\*(?=\.[\w*{]|\/)/,
  /(?<=[/^]|[a-z\d]_)\*(?!\*)/,
  // src/**, **/*.ts
  String.raw`(?<=/)${NOT_IN_BOLD}\*\*(?=[\s/,)]|$)`,
  /\*\*(?=\/\*(?!\*))/,
  // COUNT(*), "*", |a|*|b|
  /(?<=[(["'|])\*(?=[)\]"'|])/,
);

const UNDERSCORES = anyOf(
  // __init__ and __FILE__, but not __Note__
  /(?<!\w)__(?![A-Z][a-z]+__)[A-Za-z]\w*__(?!\w)/,
  // _posts_/, _version_.py, self._cache_, (a)_{1}
  /(?<!\w)\w*_(?=\.\w|[/{])/,
  /(?<=\/|\w\.)_+[A-Za-z\d]\w*/,
);

/** 5~10, ~5, ~/code, 5~~10 */
const TILDES = anyOf(/(?<!~)~(?!~)/, /(?<=\d)~~(?=\d)/);

function standIn(mark: string): string {
  return String.fromCharCode(FIRST_STAND_IN + PUNCTUATION.indexOf(mark));
}

function hide(marks: RegExp): (text: string) => string {
  return (text) => text.replace(marks, standIn);
}

/** A backslash before a letter escapes nothing, so a word that has one is a path or a pattern. */
function hideBackslashes(word: string): string {
  return /\\[A-Za-z]/.test(word) ? word.replace(/\\(?!\|)/g, standIn) : word;
}

export function hideLiterals(text: string): string {
  return (
    text
      .replace(STAND_INS, "\ufffd")
      .replace(TEX, hide(/[*_~\\<[\]&=+#|-]/g))
      // A table would end its cell at a bar in code, and drop the cells that are then too many.
      .replace(/`[^`\n]+`/g, hide(/(?<!\\)\|/g))
      .replace(/\S+/g, hideBackslashes)
      .replace(STARS, hide(/\*/g))
      .replace(UNDERSCORES, hide(/_/g))
      .replace(TILDES, hide(/~/g))
  );
}

export function restoreLiterals(text: string): string {
  return text.replace(STAND_INS, (each) => PUNCTUATION[each.charCodeAt(0) - FIRST_STAND_IN]);
}
