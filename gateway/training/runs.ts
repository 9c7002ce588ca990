// A gateway's training runs, from their start until their adapters are served.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CONFIG_FILE, WEIGHTS_FILE } from "../../shared/adapters/peft-files.js";
import { fingerprintOf } from "../../shared/checkpoint/opened.js";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { ModelCard } from "../../shared/model-view.js";
import { MAX_RUNS, whyUntrainable } from "../../shared/training/parameters.js";
import type { RunView } from "../../shared/training/views.js";
import { writeAtomically } from "../../shared/write-atomically.js";
import { MAX_ADAPTERS } from "../adapters/adapter-set.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";
import { type RunOptions, type RunSettings, TrainingRun } from "./run.js";
import { RunState } from "./run-state.js";

export function checkTrainable({ name, adapter, checkpoint }: ServedModel): void {
  const obstacle = adapter
    ? `it is an adapter; train on its base, ${quote(adapter.base)}`
    : whyUntrainable(checkpoint.spec);
  if (obstacle)
    throw invalid(`cannot train ${quote(name)}: ${obstacle}`, { param: "model", code: "model_not_trainable" });
}

export class TrainingRuns {
  private runs: TrainingRun[] = [];
  private lastFinished: RunView | undefined;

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

  /** It takes the place of a run of the same name that is between calls, as one is whose caller has gone. */
  async start(base: ServedModel, settings: RunSettings): Promise<TrainingRun> {
    const { name } = settings;
    checkTrainable(base);
    this.checkServable(base, name);
    const state = new RunState(base.checkpoint, settings);
    await state.randomise();
    const earlier = this.runs.find((run) => run.settings.name === name);
    if (earlier?.isBusy)
      throw invalid(`${quote(name)} is being trained just now`, { param: "name", code: "model_conflict" });
    if (earlier) this.end(earlier);
    if (this.runs.length >= MAX_RUNS) {
      const names = this.runs.map((run) => quote(run.settings.name)).join(", ");
      throw invalid(
        `${MAX_RUNS} runs are open, which is the limit: ${names}; use one of those names, or end one with /train/stop`,
      );
    }
    const run = new TrainingRun(base, settings, state, this.options);
    this.runs.push(run);
    return run;
  }

  /** By its id or its name. */
  find(key: string): TrainingRun {
    const run = this.runs.find(({ id, settings }) => id === key || settings.name === key);
    if (run) return run;
    const message = `there is no training run ${quote(key)}; the gateway was restarted, its model was unloaded, or another run took its name`;
    throw new RingletError("not_found", message, { param: "run", code: "run_not_found" });
  }

  /** Serves the adapter under the run's name, in place of any that had the name, and ends the run. */
  async finish(run: TrainingRun, signal: AbortSignal): Promise<ModelCard> {
    const { catalog } = this;
    const { stateDir } = this.options;
    const { name } = run.settings;
    const files = await run.save(signal);
    this.checkServable(run.base, name);
    const parent = stateDir
      ? join(stateDir, "adapters", fingerprintOf(name))
      : await mkdtemp(join(tmpdir(), "ringlet-"));
    const folder = join(parent, "trained");
    try {
      for (const file of [WEIGHTS_FILE, CONFIG_FILE]) {
        await writeAtomically(join(folder, file), files[file]).catch((error) => {
          throw new RingletError("failed", `cannot write to ${folder}: ${messageOf(error)}`);
        });
      }
      if (catalog.has(name)) await catalog.unload(name);
      for await (const _card of catalog.load({ model: folder, name, base: run.base.name }, { mayNameFolder: true }));
      this.lastFinished = { ...run.view, state: "finished" };
      this.end(run);
      return catalog.cardOf(name);
    } finally {
      if (!stateDir) await rm(parent, { recursive: true, force: true });
    }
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
      throw invalid(`the name ${quote(name)} is already in use, and not by an adapter that it could replace`, {
        param: "name",
        code: "model_conflict",
      });
    }
    if (taken?.parent !== base.name && base.adapters.size >= MAX_ADAPTERS) {
      throw invalid(`${quote(base.name)} has ${MAX_ADAPTERS} adapters, which is the limit; unload one first`, {
        code: "too_many_models",
      });
    }
  }
}
