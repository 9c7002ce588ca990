// A grammar for the decimals between two bounds. The engine's own lets through values outside them.
const DECIMALS = 6;
const SCALE = 10 ** DECIMALS;
const PLACEHOLDER = "ringlet-number";

/** Stands for a range in a schema, until `expandRanges` meets it in the grammar. */
export function rangePlaceholder(minimum: number, maximum: number): string {
  return `${PLACEHOLDER} ${Math.ceil(minimum * SCALE)} ${Math.floor(maximum * SCALE)}`;
}

/** Digit strings of one length from `low` to `high`. The last DECIMALS are the fraction, whose trailing zeros may be left off. */
function digitsBetween(low: string, high: string): string {
  if (low === "") return '""';
  const [first, last] = [Number(low[0]), Number(high[0])];
  const [zeros, nines] = ["0", "9"].map((digit) => digit.repeat(low.length - 1));
  const [lowRest, highRest] = [low.slice(1), high.slice(1)];
  const run = (from: number, to: number, restLow: string, restHigh: string): string[] =>
    from > to ? [] : [`[${from}-${to}] ${digitsBetween(restLow, restHigh)}`];
  const [from, to] = [first + Number(lowRest !== zeros), last - Number(highRest !== nines)];
  const choices =
    first === last
      ? run(first, first, lowRest, highRest)
      : [
          ...run(first, from - 1, lowRest, nines),
          ...run(from, to, zeros, nines),
          ...run(to + 1, last, zeros, highRest),
        ];
  const digit = `${low.length === DECIMALS ? '"." ' : ""}(${choices.join(" | ")})`;
  return low.length <= DECIMALS && Number(low) === 0 ? `(${digit})?` : digit;
}

function magnitudes(low: number, high: number): string[] {
  const padded = (value: number): string => String(value).padStart(DECIMALS + 1, "0");
  const choices: string[] = [];
  for (let from = low; from <= high; from = 10 ** padded(from).length) {
    choices.push(digitsBetween(padded(from), padded(Math.min(high, 10 ** padded(from).length - 1))));
  }
  return choices;
}

export function expandRanges(ebnf: string): string {
  return ebnf.replace(new RegExp(`"\\\\"${PLACEHOLDER} (-?\\d{1,16}) (-?\\d{1,16})\\\\""`, "g"), (_, low, high) => {
    const negatives = magnitudes(Math.max(1, -high), -low).map((choice) => `"-" ${choice}`);
    const choices = [...negatives, ...magnitudes(Math.max(0, low), Number(high))];
    if (choices.length === 0) throw new Error("no number lies between its bounds");
    return `(${choices.join(" | ")})`;
  });
}
