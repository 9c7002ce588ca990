// A grammar for the decimals between two bounds. The engine's own lets through values outside them.
const DECIMALS = 6;
const PLACEHOLDER = "ringlet-number";

/** The least decimal that parses to `bound` or more, counted in units of its last place. */
function unitsFrom(bound: number): bigint {
  const nearest = bound.toFixed(DECIMALS);
  return BigInt(nearest.replace(".", "")) + (Number(nearest) < bound ? 1n : 0n);
}

/** Stands for a range in a schema, until `expandRanges` meets it in the grammar. */
export function rangePlaceholder(minimum: number, maximum: number): string {
  return `${PLACEHOLDER} ${unitsFrom(minimum)} ${-unitsFrom(-maximum)}`;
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

function magnitudes(low: bigint, high: bigint): string[] {
  const padded = (value: bigint): string => String(value).padStart(DECIMALS + 1, "0");
  const choices: string[] = [];
  for (let from = low; from <= high; ) {
    const longer = 10n ** BigInt(padded(from).length);
    choices.push(digitsBetween(padded(from), padded(high < longer ? high : longer - 1n)));
    from = longer;
  }
  return choices;
}

export function expandRanges(ebnf: string): string {
  return ebnf.replace(new RegExp(`"\\\\"${PLACEHOLDER} (-?\\d{1,22}) (-?\\d{1,22})\\\\""`, "g"), (_, from, to) => {
    const [low, high] = [BigInt(from), BigInt(to)];
    const negatives = magnitudes(high < 0n ? -high : 1n, -low).map((choice) => `"-" ${choice}`);
    const choices = [...negatives, ...magnitudes(low > 0n ? low : 0n, high)];
    if (choices.length === 0) throw new Error("no number lies between its bounds");
    return `(${choices.join(" | ")})`;
  });
}
