// Where a step's time goes on one device, in this process.
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { RunnerSettings } from "../node/backends/backend.js";
import { planRuns, runRulesOf } from "../node/backends/gpu/runs.js";
import { LayerRunner } from "../node/stage/layer-runner.js";
import { DEVICES, type Device, formatDevice } from "../shared/devices.js";
import { formatBytes } from "../shared/format.js";
import { Sampling, StepSequence } from "../shared/generated/node_service.js";
import { convertedBytes } from "../shared/model/footprint.js";
import type { Quant } from "../shared/model/layout.js";
import { unitsOf } from "../shared/model/weights.js";
import { pagesFor } from "../shared/page-ledger.js";
import { sum } from "../shared/sum.js";
import { VERSION } from "../shared/version.js";
import { convert } from "./backend.js";
import { open } from "./models.js";
import { type ProfiledRun, readProfile, type Timed } from "./profile-events.js";
import { formatFigure, median, printTable } from "./stats.js";

const STREAMS = 8;
const GREEDY = Sampling.create({ topP: 1, repetitionPenalty: 1 });

export interface ProfileOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly depth: number;
  readonly rounds: number;
}

interface Scenario {
  readonly title: string;
  readonly step: StepSequence[];
}

/** The context is never written, since a step's time does not depend on what the pool holds. */
function scenarioOf(title: string, sequences: number, tokens: number, settings: RunnerSettings): Scenario {
  const { contextTokens, pageTokens, sampledVocabulary } = settings;
  const pagesEach = pagesFor(contextTokens, pageTokens);
  const step = Array.from({ length: sequences }, (_, id) =>
    StepSequence.create({
      id,
      position: contextTokens - tokens,
      tokens: Array.from({ length: tokens }, (_, at) => (7 * at + 31 * id + 5) % sampledVocabulary),
      pages: Array.from({ length: pagesEach }, (_, page) => 1 + id * pagesEach + page),
      sampling: GREEDY,
    }),
  );
  return { title, step };
}

/** The time of each of `rounds` steps, after one that compiles and allocates. */
async function timeSteps(runner: LayerRunner, { step }: Scenario, rounds: number): Promise<number[]> {
  const times: number[] = [];
  for (let round = 0; round <= rounds; round++) {
    const startedMs = performance.now();
    await runner.runStep(step, undefined);
    times.push(performance.now() - startedMs);
  }
  return times.slice(1);
}

/** The runs of one scenario's timed steps, and those steps' times. */
async function profileSteps(
  settings: RunnerSettings,
  scenario: Scenario,
  rounds: number,
): Promise<{ runs: ProfiledRun[]; times: number[] }> {
  const folder = await mkdtemp(join(tmpdir(), "ringlet-profile-"));
  try {
    const runner = await LayerRunner.load({ ...settings, profilePrefix: join(folder, "profile") });
    const times = await timeSteps(runner, scenario, rounds).finally(() => runner.close());
    const all = await readProfile(join(folder, (await readdir(folder))[0]));
    return { runs: all.slice(-rounds * runsOf(scenario, settings)), times };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

function runsOf({ step }: Scenario, { cache, device }: RunnerSettings): number {
  if (device.kind === "cpu") return 1;
  const none = new Float32Array();
  const chunks = step.map((each) => ({ ...each, tokens: each.tokens.length, hidden: none, logitRows: 1 }));
  return planRuns(chunks, runRulesOf(cache.model.spec.blocks, device)).length;
}

function printBreakdown(runs: readonly ProfiledRun[], times: readonly number[]): void {
  const perStep = (values: readonly number[]): number => sum(values) / times.length;
  const ms = (values: readonly number[]): string => formatFigure(perStep(values));
  const [operators, shaders] = [runs.flatMap((run) => run.operators), runs.flatMap((run) => run.shaders)];
  const timesOf = (all: readonly Timed[], name?: string): number[] =>
    all.filter(({ operator }) => name === undefined || operator === name).map((each) => each.ms);

  function row(label: string, name?: string): (string | number)[] {
    const [host, device] = [timesOf(operators, name), timesOf(shaders, name)];
    const onDevice = shaders.length > 0 ? [device.length / times.length, ms(device)] : ["", ""];
    return [label, host.length / times.length, ms(host), ...onDevice];
  }
  const cost = (name: string): number => sum(timesOf(operators, name)) + sum(timesOf(shaders, name));
  const names = [...new Set(operators.map(({ operator }) => operator))].sort((a, b) => cost(b) - cost(a));
  const other = (label: string, values: readonly number[]): string[] => [label, "", ms(values), "", ""];
  const between = (run: ProfiledRun): number => run.ms - run.uploadMs - run.readBackMs - sum(timesOf(run.operators));
  printTable(
    ["Part of a profiled step", "Calls", "Host, ms", "Shaders", "Device, ms"],
    [
      other(
        "Upload",
        runs.map((run) => run.uploadMs),
      ),
      ...names.map((name) => row(name, name)),
      row("All operators"),
      other("Between operators", runs.map(between)),
      other(
        "Waiting and read-back",
        runs.map((run) => run.readBackMs),
      ),
      other("Host work outside the graph", [...times, ...runs.map((run) => -run.ms)]),
      other("Whole step", times),
    ],
  );
}

/** `device` must be as its self-test left it. */
export async function profile(reference: string, device: Device, options: ProfileOptions): Promise<void> {
  const { quant, threads, depth, rounds } = options;
  const model = await open(reference);
  const { spec, manifest } = model;
  const { kernels, pageTokens, stepLimits } = DEVICES[device.kind];
  const layers = { start: 0, end: spec.layers };
  const cache = await convert(model, { quant, kernels }, layers);
  const contextTokens = Math.min(depth, spec.maxPositions);
  const pool = { contextTokens, pageTokens, pages: 1 + STREAMS * pagesFor(contextTokens, pageTokens) };
  const settings = { ...pool, cache, layers, device, threads, sampledVocabulary: spec.vocabulary };
  const chunkTokens = Math.min(contextTokens, stepLimits.stepTokens - stepLimits.logitRows);
  const scenarios = [
    scenarioOf("One stream", 1, 1, settings),
    scenarioOf(`${STREAMS} streams`, STREAMS, 1, settings),
    scenarioOf(`A chunk of ${chunkTokens} tokens`, 1, chunkTokens, settings),
  ];

  const loaded = unitsOf(spec, layers).filter((unit) => unit !== "embedding");
  const weights = `${spec.layers} layers, ${formatBytes(convertedBytes(model, cache, loaded))} as ${quant}`;
  console.log(`Ringlet ${VERSION} on ${formatDevice(device)}: ${manifest.name}, ${weights}, context ${contextTokens}`);
  const runner = await LayerRunner.load(settings);
  const plainMs: number[] = [];
  for (const scenario of scenarios) plainMs.push(median(await timeSteps(runner, scenario, rounds)));
  await runner.close();

  for (const [index, scenario] of scenarios.entries()) {
    const rate = (1000 * sum(scenario.step.map(({ tokens }) => tokens.length))) / plainMs[index];
    console.log(
      `${scenario.title}: ${formatFigure(plainMs[index])} ms a step, ${formatFigure(rate)} tokens/s, without the profiler`,
    );
    const { runs, times } = await profileSteps(settings, scenario, rounds);
    printBreakdown(runs, times);
  }
}
