// A JSON number within bounds and on a step. A digit is taken only if some valid number begins that way, which is
// worked out in exact decimals: in binary, 19.99 is no multiple of 0.01.
import type { Matcher } from "./matcher.js";

/** Enough for any double near 1. */
const DEFAULT_DECIMALS = 17;
/** A double holds this many digits exactly. */
const EXACT_DIGITS = 15;
const DEFAULT_BOUND = 1e30;
const MAX_EXPONENT_DIGITS = 3;
const DIGITS = [..."0123456789"];

export interface NumberRules {
  /** Both are allowed themselves. */
  readonly minimum: number;
  readonly maximum: number;
  /** The number is a multiple of each; of 1 if it is an integer. */
  readonly steps: readonly number[];
}

/** The shortest decimal that reads as `value`: `digits`, over ten to the power of `decimals`. */
function decimalOf(value: number): { digits: bigint; decimals: number } {
  const [mantissa, exponent] = value.toExponential().split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  return { digits: BigInt(whole + fraction), decimals: fraction.length - Number(exponent) };
}

function divideUp(value: bigint, by: bigint): bigint {
  return value / by + (value % by > 0n ? 1n : 0n);
}

/** `value` in units of the last of `decimals` places, rounded up. */
function unitsOf(value: number, decimals: number): bigint {
  const own = decimalOf(value);
  const scale = 10n ** BigInt(Math.abs(decimals - own.decimals));
  return decimals >= own.decimals ? own.digits * scale : divideUp(own.digits, scale);
}

function decimalsOf(values: readonly number[]): number {
  return Math.max(0, ...values.map((value) => decimalOf(value).decimals));
}

export function isMultiple(value: number, step: number): boolean {
  const decimals = decimalsOf([value, step]);
  return unitsOf(value, decimals) % unitsOf(step, decimals) === 0n;
}

/** The least double that is greater than `value`. */
export function above(value: number): number {
  if (value === 0) return Number.MIN_VALUE;
  const double = Float64Array.of(value);
  new BigInt64Array(double.buffer)[0] += value > 0 ? 1n : -1n;
  return double[0];
}

function greatestDivisor(a: bigint, b: bigint): bigint {
  return b === 0n ? a : greatestDivisor(b, a % b);
}

/** The numbers that may be written, in units of the last decimal place. */
class Numbers {
  readonly decimals: number;
  private readonly step: bigint;
  private readonly low: bigint;
  private readonly high: bigint;
  private readonly excluded: ReadonlySet<bigint>;

  constructor(
    private readonly rules: NumberRules,
    private readonly avoided: readonly number[],
  ) {
    const { minimum, maximum, steps } = rules;
    const bounds = [minimum, maximum].filter((bound) => Number.isFinite(bound) && Math.abs(bound) > Number.MIN_VALUE);
    const decimals = steps.length > 0 ? decimalsOf(steps) : Math.max(DEFAULT_DECIMALS, decimalsOf(bounds));
    this.decimals = steps.includes(1) ? 0 : decimals;
    const units = steps.map((step) => unitsOf(step, decimals));
    const step = units.reduce((multiple, unit) => (multiple * unit) / greatestDivisor(multiple, unit), 1n);
    this.step = step / 10n ** BigInt(decimals - this.decimals);
    // With more digits than a double holds, a multiple would be read as some other number.
    const reach = steps.some((each) => each !== 1) ? 10 ** (EXACT_DIGITS - this.decimals) : DEFAULT_BOUND;
    this.low = unitsOf(lowerBound(minimum, maximum, reach), this.decimals);
    this.high = -unitsOf(lowerBound(-maximum, -minimum, reach), this.decimals);
    const written = avoided.filter((value) => decimalOf(value).decimals <= this.decimals);
    this.excluded = new Set(written.map((value) => unitsOf(value, this.decimals)));
  }

  get takesExponent(): boolean {
    return this.rules.steps.length === 0;
  }

  has(value: number): boolean {
    const { minimum, maximum } = this.rules;
    return Number.isFinite(value) && minimum <= value && value <= maximum && !this.avoided.includes(value);
  }

  /** Whether `text`, which has no exponent, is one of the numbers; or, with `asPrefix`, begins one. */
  spells(text: string, asPrefix: boolean): boolean {
    if (text === "") return asPrefix && this.someBetween(this.low, this.high);
    if (text === "-") return asPrefix && this.someBetween(this.low, -1n);
    const negative = text.startsWith("-");
    const [whole, fraction] = text.slice(Number(negative)).split(".");
    if (fraction === "" && !asPrefix) return false;
    const some = (from: bigint, to: bigint): boolean =>
      negative ? this.someBetween(-to, from === 0n ? -1n : -from) : this.someBetween(from, to);
    const digits = BigInt(whole + (fraction ?? ""));
    const mayGrow = fraction === undefined && whole !== "0";
    for (let scale = 10n ** BigInt(this.decimals - (fraction?.length ?? 0)); ; scale *= 10n) {
      if (!asPrefix) return some(digits * scale, digits * scale);
      if (some(digits * scale, (digits + 1n) * scale - 1n)) return true;
      if (!mayGrow || digits * scale > (negative ? -this.low : this.high)) return false;
    }
  }

  private someBetween(from: bigint, to: bigint): boolean {
    let value = divideUp(from > this.low ? from : this.low, this.step) * this.step;
    while (this.excluded.has(value)) value += this.step;
    return value <= to && value <= this.high;
  }
}

/** A finite lower bound to write numbers by. */
function lowerBound(minimum: number, maximum: number, reach: number): number {
  if (minimum < -reach && maximum >= -reach) return -reach;
  if (minimum === -Infinity) return Math.max(maximum * 10, -Number.MAX_VALUE);
  // A bound such as the least 64-bit integer was rounded when it was read, perhaps outwards.
  return Math.abs(minimum) > Number.MAX_SAFE_INTEGER && above(minimum) <= maximum ? above(minimum) : minimum;
}

const PREFIX = /^-?(?:(?:0|[1-9]\d*)(?:\.(\d*))?)?$/;
const EXPONENT_PREFIX = new RegExp(String.raw`\d[eE][+-]?\d{0,${MAX_EXPONENT_DIGITS}}$`);

class Digits implements Matcher {
  private whole: boolean | undefined;

  constructor(
    private readonly numbers: Numbers,
    private readonly text: string,
    private readonly next: Matcher,
  ) {}

  get done(): boolean {
    return this.isWhole && this.next.done;
  }

  step(byte: number): Matcher | undefined {
    const character = String.fromCharCode(byte);
    if (!"0123456789.-+eE".includes(character)) return this.isWhole ? this.next.step(byte) : undefined;
    const text = this.text + character;
    return this.begins(text) ? new Digits(this.numbers, text, this.next) : undefined;
  }

  private get isWhole(): boolean {
    const { numbers, text } = this;
    this.whole ??= /e/i.test(text) ? numbers.has(Number(text)) : numbers.spells(text, false);
    return this.whole;
  }

  private begins(text: string): boolean {
    const { numbers } = this;
    if (!/e/i.test(text)) {
      const match = PREFIX.exec(text);
      const decimals = match?.[1] === undefined ? 0 : Math.max(1, match[1].length);
      return match !== null && decimals <= numbers.decimals && numbers.spells(text, true);
    }
    if (!numbers.takesExponent || !EXPONENT_PREFIX.test(text) || /e.*e/i.test(text)) return false;
    return numbers.has(Number(text)) || ["-", ...DIGITS].some((character) => this.begins(text + character));
  }
}

/** Undefined if no number meets the rules, other than those `avoided`. */
export function jsonNumber(rules: NumberRules, avoided: readonly number[], next: Matcher): Matcher | undefined {
  if (!(rules.minimum <= rules.maximum) || rules.minimum === Infinity || rules.maximum === -Infinity) return undefined;
  const numbers = new Numbers(rules, avoided);
  return numbers.spells("", true) ? new Digits(numbers, "", next) : undefined;
}
