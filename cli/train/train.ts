// From a file to a served adapter: the loop of `ringlet train`.
import type { GatewayHttp } from "../../client/http.js";
import { codeOf, invalid, messageOf, RingletError } from "../../shared/errors.js";
import { counted, formatDuration } from "../../shared/format.js";
import { sum } from "../../shared/sum.js";
import { learnedIn } from "../../shared/training/examples.js";
import { DEFAULT_RANK } from "../../shared/training/parameters.js";
import type { Terminal } from "../terminal.js";
import { type Dataset, readRecords, type StoredExample, tokenize } from "./dataset.js";
import { type Checkpoint, FOLDER_TAKEN, OutFolder } from "./out-folder.js";
import { RemoteRun } from "./remote-run.js";
import { DEFAULT_BATCH_SIZE, defaultEpochs, defaultLearningRate, type Recipe, Schedule } from "./schedule.js";

const SAVE_EVERY_MS = 60_000;
/** Saving takes at most one part in this many of the time. */
const WORK_PER_SAVE = 20;
const VALID_EXAMPLES_AT_ONCE = 32;

export interface TrainOptions extends Partial<Recipe> {
  readonly file: string;
  readonly name: string;
  readonly out: string;
  readonly model?: string;
  readonly valid?: string;
  readonly resume?: boolean;
  readonly saveEvery?: number;
}

function tokensIn(examples: readonly StoredExample[]): number {
  return sum(examples.map(({ tokens }) => tokens.length));
}

/** A resumed run keeps what it had, though it may be given more epochs or another learning rate. */
function recipeFor(options: TrainOptions, data: Dataset, earlier: Checkpoint | undefined): Recipe {
  const { epochs, lr, rank, batchSize, out } = options;
  if (!earlier) {
    const size = batchSize ?? DEFAULT_BATCH_SIZE;
    return {
      epochs: epochs ?? defaultEpochs(data.examples.length, size),
      lr: lr ?? defaultLearningRate(data.hidden_size),
      rank: rank ?? DEFAULT_RANK,
      batchSize: size,
    };
  }
  const { recipe } = earlier;
  const refuse = (why: string): Error => invalid(`cannot resume the run in ${out}: ${why}`);
  if (earlier.fingerprint !== data.fingerprint) throw refuse(`it is of other weights than ${data.model} has now`);
  if (earlier.digest !== data.digest) throw refuse(`it learned from other examples than ${options.file} gives`);
  if ((rank ?? recipe.rank) !== recipe.rank) throw refuse(`its --rank is ${recipe.rank}`);
  if ((batchSize ?? recipe.batchSize) !== recipe.batchSize) throw refuse(`its --batch-size is ${recipe.batchSize}`);
  return { ...recipe, epochs: epochs ?? recipe.epochs, lr: lr ?? recipe.lr };
}

class Training {
  /** The step that the folder holds. */
  savedStep: number | undefined;
  private saveAtMs = 0;

  constructor(
    private readonly run: RemoteRun,
    private readonly data: Dataset,
    private readonly recipe: Recipe,
    private readonly options: TrainOptions,
    private readonly folder: OutFolder,
    private readonly terminal: Terminal,
  ) {}

  /** Returns the step that it reached, which is saved. */
  async loop(schedule: Schedule, from: number, valid: Dataset | undefined, stop: AbortSignal): Promise<number> {
    const { run, data, terminal } = this;
    const { steps, stepsPerEpoch } = schedule;
    await this.save(from);
    if (valid) terminal.say(`Validation loss ${await this.validate(valid)} at the start`);
    const startedMs = performance.now();
    let [step, tokens] = [from, 0];
    let ofEpoch: number[] = [];
    while (step < steps && !stop.aborted) {
      const batch = schedule.batchOf(++step).map((index) => data.examples[index]);
      const loss = await run.loss(batch, schedule.learningRateAt(step));
      ofEpoch.push(loss);
      tokens += tokensIn(batch);
      const spentMs = performance.now() - startedMs;
      const pace = `${Math.round((1000 * tokens) / spentMs)} tokens/s, ${formatDuration((spentMs / (step - from)) * (steps - step))} left`;
      const place = `Step ${step} of ${steps}, epoch ${schedule.epochOf(step)}`;
      if (step % stepsPerEpoch > 0) terminal.status(`${place}: loss ${loss.toFixed(4)}, ${pace}`);
      else {
        const validated = valid ? `, validation loss ${await this.validate(valid)}` : "";
        terminal.say(`${place}: mean loss ${(sum(ofEpoch) / ofEpoch.length).toFixed(4)}${validated}, ${pace}`);
        ofEpoch = [];
      }
      const { saveEvery } = this.options;
      if (saveEvery ? step % saveEvery === 0 : performance.now() > this.saveAtMs) await this.save(step);
    }
    await this.save(step);
    return step;
  }

  private async validate({ examples }: Dataset): Promise<string> {
    let [total, count] = [0, 0];
    for (let first = 0; first < examples.length; first += VALID_EXAMPLES_AT_ONCE) {
      const batch = examples.slice(first, first + VALID_EXAMPLES_AT_ONCE);
      const learned = sum(batch.map(({ targets }) => learnedIn({ targets: [...targets] })));
      total += learned * (await this.run.loss(batch));
      count += learned;
    }
    return (total / count).toFixed(4);
  }

  private async save(step: number): Promise<void> {
    if (step === this.savedStep) return;
    const { run, data, recipe } = this;
    const startedMs = performance.now();
    // A step's loss is from before its update, so only this shows that the weights are still good.
    await run.loss(data.examples.slice(0, 1));
    const { model, fingerprint, digest } = data;
    await this.folder.write(
      { step, model, fingerprint, digest, stateVersion: run.started.state_version, recipe },
      await run.download(),
    );
    this.savedStep = step;
    this.saveAtMs = performance.now() + Math.max(SAVE_EVERY_MS, WORK_PER_SAVE * (performance.now() - startedMs));
  }
}

/** `stop` is called once the run has started. When its signal aborts, this saves after the step in progress, and throws. */
export async function train(
  http: GatewayHttp,
  options: TrainOptions,
  terminal: Terminal,
  stop: () => AbortSignal,
): Promise<void> {
  const { file, name, out } = options;
  const records = await readRecords(file);
  const validRecords = options.valid && (await readRecords(options.valid));
  const folder = new OutFolder(out);
  const earlier = await folder.open(options.resume ?? false);
  const data = await tokenize(http, options.model ?? earlier?.model, file, records);
  const valid =
    options.valid && validRecords ? await tokenize(http, data.model, options.valid, validRecords) : undefined;
  const recipe = recipeFor(options, data, earlier);
  const schedule = new Schedule(data.examples.length, recipe);
  const from = earlier?.step ?? 0;
  if (from > schedule.steps)
    throw invalid(
      `the run in ${out} has taken ${from} steps already, and --epochs ${recipe.epochs} is ${schedule.steps}`,
    );
  const longest = [...data.examples, ...(valid?.examples ?? [])].reduce(
    (most, { tokens }) => Math.max(most, tokens.length),
    0,
  );
  terminal.say(
    `Training ${name} on ${data.model}: ${counted(data.examples.length, "example")}, ${counted(tokensIn(data.examples), "token")}`,
    `  ${counted(recipe.epochs, "epoch")} of ${counted(schedule.stepsPerEpoch, "step")}, batch size ${recipe.batchSize}, rank ${recipe.rank}, learning rate ${recipe.lr}`,
    ...(earlier ? [`Resuming after step ${from}`] : []),
  );

  const settings = {
    model: data.model,
    name,
    rank: recipe.rank,
    longest_example: longest,
    step: from,
    steps: schedule.steps,
  };
  const run = await RemoteRun.start(http, settings);
  terminal.say(...run.started.notes);
  const training = new Training(run, data, recipe, options, folder, terminal);
  try {
    if (earlier && earlier.stateVersion !== run.started.state_version)
      throw invalid(`the run in ${out} was saved by another release of the gateway`);
    if (earlier) await run.restore(earlier.state);
    if ((await training.loop(schedule, from, valid, stop())) < schedule.steps) throw invalid("interrupted");
    terminal.say(`Saved to ${out}`);
    terminal.say(`Serving ${(await run.finish()).id}; try it with: ringlet chat --model ${JSON.stringify(name)}`);
  } catch (error) {
    terminal.clearProgress();
    await run.stop();
    if (training.savedStep === undefined || codeOf(error) === FOLDER_TAKEN) throw error;
    const how = codeOf(error) === "loss_not_finite" ? "--resume with a lower --lr" : "--resume";
    const next =
      training.savedStep === schedule.steps
        ? `${out} has the finished adapter, which --resume serves. If memory is short, first unload any that has its name`
        : `${out} has step ${training.savedStep}; go on with ${how}`;
    throw new RingletError("failed", `${messageOf(error).replace(/\.$/, "")}. ${next}`);
  }
}
