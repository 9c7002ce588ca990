import { MIB } from "../shared/format.js";
import { sum } from "../shared/sum.js";

/** Student's t for a two-sided 95% interval, by degrees of freedom from 1. */
const T_95 = [12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.2, 2.18, 2.16, 2.14, 2.13];

export function quantile(values: readonly number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const at = share * (sorted.length - 1);
  return sorted[Math.floor(at)] + (at % 1) * (sorted[Math.ceil(at)] - sorted[Math.floor(at)]);
}

export function median(values: readonly number[]): number {
  return quantile(values, 0.5);
}

/** The geometric mean of the rounds' ratios, and its 95% confidence interval. */
function pairedRatio(a: readonly number[], b: readonly number[]): { ratio: number; low: number; high: number } {
  const logs = a.map((value, round) => Math.log(value / b[round]));
  const mean = sum(logs) / logs.length;
  const variance = sum(logs.map((log) => (log - mean) ** 2)) / (logs.length - 1);
  const margin = (T_95[logs.length - 2] ?? 2.1) * Math.sqrt(variance / logs.length);
  return { ratio: Math.exp(mean), low: Math.exp(mean - margin), high: Math.exp(mean + margin) };
}

export function formatRatio(a: readonly number[], b: readonly number[]): string {
  const { ratio, low, high } = pairedRatio(a, b);
  return `${ratio.toFixed(2)}×${a.length > 1 ? ` (${low.toFixed(2)}–${high.toFixed(2)})` : ""}`;
}

export function formatFigure(value: number): string {
  return value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);
}

export function mib(bytes: number): number {
  return Math.round(bytes / MIB);
}

/** As Markdown, ready for the docs. */
export function printTable(header: readonly string[], rows: readonly (readonly (string | number)[])[]): void {
  const line = (cells: readonly (string | number)[]): string => `| ${cells.join(" | ")} |`;
  console.log(["", line(header), `${"|---".repeat(header.length)}|`, ...rows.map(line), ""].join("\n"));
}
