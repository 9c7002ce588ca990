// Rewrites Python's and Rust's regular expressions as JavaScript's Unicode mode would have them.

const POSIX_CLASSES: Record<string, string> = {
  alnum: "0-9A-Za-z",
  alpha: "A-Za-z",
  ascii: "\\0-\\x7f",
  blank: " \\t",
  digit: "0-9",
  graph: "!-~",
  lower: "a-z",
  print: " -~",
  punct: "!-/:-@\\[-`{-~",
  space: " \\t-\\r",
  upper: "A-Z",
  word: "0-9A-Za-z_",
  xdigit: "0-9A-Fa-f",
};
const ANCHORS: Record<string, string> = { "\\A": "^", "\\Z": "$", "\\z": "$" };
const ESCAPE = String.raw`\\[pPuUx]\{[^}]*\}|\\[pP][A-Z]|\\U[\dA-Fa-f]{8}|\\[^]`;
const CLASS_TOKEN = new RegExp(String.raw`\\[0-7]{1,3}|${ESCAPE}|\[:[a-z]+:\]|[^]`, "gu");
/** Outside a class, other numbers are backreferences. */
const OCTAL = String.raw`\\0[0-7]{0,2}|\\[1-3][0-7]{2}`;
/** A `]` that comes first is a member, unless no other closes the class: then it is JavaScript's `[]` or `[^]`. */
const CLASS = String.raw`\[\^\]\[?(?:\\[^]|[^[\]\\])*\]|\[\]?(?:\[:[a-z]+:\]|\\[^]|[^\]\\])*\]`;
const GROUP = String.raw`\(\?P<|\(\?P=\w+\)|\(\?#[^)]*\)|\(\?[aimsuUx]*(?:-[imsuUx]+)?[:)]`;
const TOKEN = String.raw`${OCTAL}|${ESCAPE}|${CLASS}|${GROUP}|\{(?:\d+,?\d*|,\d+)\}|[^]`;

/** Rust, and so Pydantic, names a script without saying that it is one. */
function standardProperty(token: string): string {
  try {
    new RegExp(token, "u");
    return token;
  } catch {
    return token.replace("{", "{Script=");
  }
}

/** JavaScript's Unicode mode, the only one that reads `\p`, refuses needless escapes such as `\-` and `\_`. */
function standardEscape(token: string): string {
  if (/^\\[^\dA-Za-z]$/u.test(token)) return `\\u{${token.codePointAt(1)?.toString(16)}}`;
  if (/^\\[pP]\{/.test(token)) return standardProperty(token);
  return token
    .replace(/^\\[xU]\{/, "\\u{")
    .replace(/^\\U(\w{8})$/, "\\u{$1}")
    .replace(/^(\\[pP])([A-Z])$/, "$1{$2}");
}

function octalEscape(token: string): string {
  return `\\u{${Number.parseInt(token.slice(1), 8).toString(16)}}`;
}

function standardClass(source: string, flags: string): string {
  const tokens = source.slice(1, -1).match(CLASS_TOKEN) ?? [];
  const isSet = (token = ""): boolean => /^(\\[dswp]|\[:)/i.test(token);
  const items = tokens.map((token, index) => {
    if (token === "]" || (token === "-" && (isSet(tokens[index - 1]) || isSet(tokens[index + 1])))) return `\\${token}`;
    if (/^\\[0-7]/.test(token)) return octalEscape(token);
    if (token === "\\s" && flags.includes("a")) return POSIX_CLASSES.space;
    return (token.startsWith("[:") && POSIX_CLASSES[token.slice(2, -2)]) || standardEscape(token);
  });
  return `[${items.join("")}]`;
}

function standardToken(token: string, flags: string): string {
  if (/^\\(0|\d{3})/.test(token)) return octalEscape(token);
  if (token === "\\s") return standardClass("[\\s]", flags);
  if (token.startsWith("\\")) return ANCHORS[token] ?? standardEscape(token);
  if (token.startsWith("[") && token.length > 1) return standardClass(token, flags);
  if ("{}]".includes(token)) return `\\${token}`;
  return token
    .replace("{,", "{0,")
    .replace("(?P<", "(?<")
    .replace(/^\(\?P=(\w+)\)$/, "\\k<$1>");
}

/** The flags that JavaScript has too. */
function shared(flags: string): string {
  return [..."ims"].filter((flag) => flags.includes(flag)).join("");
}

interface Group {
  flags: string;
  /** A flag such as `(?i)` holds to the end of its group, so the rest of each alternative is put inside these. */
  readonly openings: string[];
}

/** Flags at the start become the whole expression's, since only Node.js 23 and later can run a group with flags. */
export function standardPattern(given: string): { source: string; flags: string } {
  const [prefix = "", anchor = "", flags = ""] = /^(\^?)\(\?([aimsuUx]+)\)/.exec(given) ?? [];
  const tokens = new RegExp(TOKEN, "uy");
  tokens.lastIndex = prefix.length;
  const outer: Group[] = [];
  let group: Group = { flags, openings: [] };
  let source = anchor;
  const closings = (): string => ")".repeat(group.openings.length);
  for (let found = tokens.exec(given); found; found = tokens.exec(given)) {
    const [token] = found;
    const verbose = group.flags.includes("x");
    if (verbose && token === "#") tokens.lastIndex = given.indexOf("\n", found.index) + 1 || given.length;
    if (token.startsWith("(?#") || (verbose && /^[# \t-\r]$/.test(token))) continue;
    const [, on = "", off = "", end] = /^\(\?(\w*)-?(\w*)([:)])$/.exec(token) ?? [];
    const changed = [...new Set(group.flags + on)].filter((flag) => !off.includes(flag)).join("");
    const opening = `(?${shared(on)}${shared(off) && `-${shared(off)}`}:`;
    if (end === ")") {
      group.flags = changed;
      group.openings.push(opening);
      source += opening;
    } else if (end || token === "(" || token === "(?P<") {
      outer.push(group);
      group = { flags: changed, openings: [] };
      source += end ? opening : standardToken(token, changed);
    } else if (token === ")") {
      source += `${closings()})`;
      group = outer.pop() ?? group;
    } else if (token === "|") source += `${closings()}|${group.openings.join("")}`;
    else source += standardToken(token, group.flags);
  }
  return { source: source + closings(), flags: shared(flags) };
}
