// Runs the same scenarios on several servers in turn, and reports each against the last.
import type { Quant } from "../shared/model/layout.js";
import { concurrently, randomPrompt, timed } from "./load.js";
import type { Contender } from "./processes.js";
import { formatFigure, formatRatio, median, mib, printTable, quantile } from "./stats.js";

export const DECODE = "Decode, tokens/s";

type Figures = Record<string, number>;
export type Scenario = (target: Contender) => Promise<Figures>;
/** By figure, then contender, then round. */
export type Results = Map<string, number[][]>;

export function streamsScenario(streams: number): Scenario {
  return async (target) => {
    const { rate, gapsMs } = await concurrently(target, streams, 16, 48);
    return { [`${streams} streams, tokens/s`]: rate, [`p99 gap in ${streams} streams, ms`]: quantile(gapsMs, 0.99) };
  };
}

/** The context that holds a prompt of `depth` tokens and its reply. */
export function contextFor(depth: number): number {
  return depth + 256;
}

/** For a server that the speed scenarios are to time. */
export function speedFlags({ quant, depth }: { readonly quant: Quant; readonly depth: number }): (string | number)[] {
  return ["--quant", quant, "--context", contextFor(depth), "--no-drafts"];
}

export function speedScenarios(streams: number, depth: number): Scenario[] {
  const tokens = depth.toLocaleString("en");
  return [
    async (target) => {
      const { decodeRate, firstTokenMs } = await timed(target, { prompt: randomPrompt(16), max_tokens: 64 });
      return { [DECODE]: decodeRate, "First token, ms": firstTokenMs };
    },
    async (target) => {
      const { decodeRate, firstTokenMs } = await timed(target, { prompt: randomPrompt(depth), max_tokens: 32 });
      return {
        [`Decode after ${tokens}, tokens/s`]: decodeRate,
        [`Prefill of ${tokens}, tokens/s`]: (1000 * depth) / firstTokenMs,
      };
    },
    streamsScenario(streams),
  ];
}

export async function compare(
  contenders: readonly Contender[],
  scenarios: readonly Scenario[],
  rounds: number,
  warmUp: (target: Contender) => Promise<unknown> = (target) => concurrently(target, 4, 48, 24),
): Promise<Results> {
  // Lets each server's compiler and caches settle.
  for (const target of contenders) await warmUp(target);
  const before = contenders.map(({ server }) => server?.usage() ?? []);
  const ownCpu = process.cpuUsage();
  const results: Results = new Map();
  for (let round = 0; round < rounds; round++) {
    for (const scenario of scenarios) {
      // Who goes first alternates, so that neither always has the warmer or the noisier slot.
      for (const index of round % 2 === 0 ? contenders.keys() : [...contenders.keys()].reverse()) {
        for (const [name, value] of Object.entries(await scenario(contenders[index]))) {
          if (!results.has(name))
            results.set(
              name,
              contenders.map(() => []),
            );
          results.get(name)?.[index].push(value);
        }
      }
    }
  }

  const names = contenders.map(({ name }) => name);
  const usages = contenders.map(({ server }) => server?.usage() ?? []);
  const blanks = names.slice(1).map(() => "");
  printTable(
    [`Median of ${rounds}`, ...names, ...names.slice(0, -1).map((name) => `${name} ÷ ${names.at(-1)} (95% interval)`)],
    [
      ...[...results].map(([name, values]) => [
        name,
        ...values.map((own) => formatFigure(median(own))),
        ...values.slice(0, -1).map((own) => formatRatio(own, values[values.length - 1])),
      ]),
      [
        "CPU time by process, s",
        ...usages.map((all, index) =>
          all.map((usage, at) => (usage.cpuSeconds - before[index][at].cpuSeconds).toFixed(1)).join(" + "),
        ),
        ...blanks,
      ],
      [
        "Memory by process, MiB",
        ...usages.map((all) => all.map(({ rssBytes }) => mib(rssBytes)).join(" + ")),
        ...blanks,
      ],
    ],
  );
  const { user, system } = process.cpuUsage(ownCpu);
  console.log(`The load generator used ${((user + system) / 1e6).toFixed(1)} s of CPU.`);
  return results;
}
