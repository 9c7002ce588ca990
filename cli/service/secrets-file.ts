// The file that Node.js's --env-file reads, which works under launchd as well as systemd.
import { isDeepStrictEqual, parseEnv } from "node:util";
import { invalid } from "../../shared/errors.js";

const QUOTES = ["'", "`", '"', ""];

/** The format has no escapes and differs between releases, so the parser that will read it chooses the quotes. */
function lineFor(name: string, value: string): string {
  const readsBack = (line: string): boolean =>
    isDeepStrictEqual({ ...parseEnv(`${line}NEXT='x'\n`) }, { [name]: value, NEXT: "x" });
  const line = QUOTES.map((mark) => `${name}=${mark}${value}${mark}\n`).find(readsBack);
  if (line) return line;
  throw invalid(`${name} cannot be stored: it has a carriage return, or quotes of all three kinds (' " \`)`);
}

export function renderSecrets(secrets: Readonly<Record<string, string>>): string {
  return Object.entries(secrets)
    .map(([name, value]) => lineFor(name, value))
    .join("");
}
