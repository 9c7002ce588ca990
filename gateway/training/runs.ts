// A gateway's training runs, from their start until their adapters are served.
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { invalid, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { ModelCard } from "../../shared/model-view.js";
import { MAX_RUNS, whyUntrainable } from "../../shared/training/parameters.js";
import type { RunView } from "../../shared/training/views.js";
import { MAX_ADAPTERS } from "../adapters/adapter-set.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";
import { type RunOptions, type RunSettings, TrainingRun } from "./run.js";
import { RunState } from "./run-state.js";
import { withServedCopy } from "./served-copy.js";

/** Longer than a caller takes between two calls. */
const ABANDONED_AFTER_MS = 2000;

export function checkTrainable({ name, adapter, checkpoint }: ServedModel): void {
  const obstacle = adapter
    ? `it is an adapter; train on its base, ${quote(adapter.base)}`
    : whyUntrainable(checkpoint.spec);
  if (obstacle)
    throw invalid(`cannot train ${quote(name)}: ${obstacle}`, { param: "model", code: "model_not_trainable" });
}

async function isAbandoned(run: TrainingRun): Promise<boolean> {
  const { calls } = run;
  if (!run.isBusy) await sleep(ABANDONED_AFTER_MS);
  return !run.isBusy && run.calls === calls;
}

export class TrainingRuns {
  private runs: TrainingRun[] = [];
  private lastFinished: RunView | undefined;
  private readonly oneFinishAtATime = pLimit(1);

  /** Trained adapters are kept in `stateDir`, for a restart to serve. */
  constructor(
    private readonly catalog: Catalog,
    private readonly options: RunOptions & { readonly stateDir?: string },
  ) {
    catalog.on("removed", (model) => {
      for (const run of this.runs) if (run.base === model) this.end(run);
    });
  }

  get views(): RunView[] {
    return [...(this.lastFinished ? [this.lastFinished] : []), ...this.runs.map(({ view }) => view)];
  }

  /** Ends an abandoned run of the same name. At the limit of runs, it also ends the oldest one that is paused. */
  async start(base: ServedModel, settings: RunSettings): Promise<TrainingRun> {
    const { name } = settings;
    checkTrainable(base);
    this.checkServable(base, name);
    const state = new RunState(base.checkpoint, settings);
    await state.randomise();
    const named = (): TrainingRun | undefined => this.runs.find((run) => run.settings.name === name);
    const earlier = named();
    if (earlier && (await isAbandoned(earlier))) this.end(earlier);
    if (named()) throw invalid(`${quote(name)} is being trained just now`, { param: "name", code: "model_conflict" });
    const paused = this.runs.find(({ view }) => view.state === "paused");
    if (paused && this.runs.length >= MAX_RUNS) this.end(paused);
    if (this.runs.length >= MAX_RUNS) {
      const names = this.runs.map((run) => quote(run.settings.name)).join(", ");
      throw invalid(`${MAX_RUNS} runs are training, which is the limit: ${names}; end one with /train/stop`);
    }
    const run = new TrainingRun(base, settings, state, this.options);
    this.runs.push(run);
    return run;
  }

  find(id: string): TrainingRun {
    const run = this.runs.find((each) => each.id === id);
    if (!run) {
      const message = `there is no training run ${quote(id)}; the gateway was restarted, its model was unloaded, or another run took its place`;
      throw new RingletError("not_found", message, { param: "run", code: "run_not_found" });
    }
    run.calls++;
    return run;
  }

  /** For an operator, who sees only runs' names. */
  idOf(name: string): string | undefined {
    return this.runs.find(({ settings }) => settings.name === name)?.id;
  }

  /** Serves the adapter under the run's name, in place of any that had the name, and ends the run. */
  async finish(run: TrainingRun, signal: AbortSignal): Promise<ModelCard> {
    const { base, settings } = run;
    const files = await run.save(signal);
    this.checkServable(base, settings.name);
    const serve = (folder: string): Promise<void> =>
      this.catalog.replace({ model: folder, name: settings.name, base: base.name });
    await this.oneFinishAtATime(() => withServedCopy(files, base.root, settings.name, this.options.stateDir, serve));
    this.lastFinished = { ...run.view, state: "finished" };
    this.end(run);
    return this.catalog.cardOf(settings.name);
  }

  end(run: TrainingRun): void {
    run.close();
    this.runs = this.runs.filter((other) => other !== run);
  }

  close(): void {
    for (const run of this.runs) this.end(run);
  }

  private checkServable(base: ServedModel, name: string): void {
    const taken = this.catalog.has(name) ? this.catalog.cardOf(name) : undefined;
    if (taken && (!taken.parent || taken.id !== name)) {
      throw invalid(
        `the name ${quote(name)} is already in use, and not by an adapter that is served; unload that first, or take another name`,
        {
          param: "name",
          code: "model_conflict",
        },
      );
    }
    this.catalog.checkRoomToReplace({ model: name, name });
    if (base.adapters.size >= MAX_ADAPTERS) {
      throw invalid(`${quote(base.name)} has ${MAX_ADAPTERS} adapters, which is the limit; unload one first`, {
        code: "too_many_models",
      });
    }
  }
}
