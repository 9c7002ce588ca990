// The one generation path: prompts' ids in, replies' text out.
import { createHash, randomUUID } from "node:crypto";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import { AsyncQueue } from "../engine/async-queue.js";
import type { Constraint, Job, JobEvent, MediaSpan, SamplingSettings, Scored } from "../engine/job.js";
import type { Allowance } from "./memory-budget.js";
import { sizeReplies } from "./reply-size.js";
import { Speller, type Spelling } from "./speller.js";
import { compileStops, StopWords } from "./stop-words.js";
import type { TextGenerator } from "./text-generator.js";
import type { TextModel } from "./text-model.js";

/** What a request asks of every one of its replies. */
export interface ReplySettings {
  /** Replies for each prompt. */
  readonly choices: number;
  /** It is later cut to what the context has room for. Infinity when the client set no limit. */
  readonly maxTokens: number;
  readonly minTokens: number;
  readonly ignoreEos: boolean;
  readonly stop: readonly string[];
  readonly seed: number | undefined;
  readonly sampling: Omit<SamplingSettings, "seed">;
  /** How many alternatives to report with each token's log-probability. Absent: no log-probabilities. */
  readonly topLogprobs?: number;
  readonly allowance: Allowance;
  /** The same for all that one client request starts, so that its retries get no larger share of the ring. */
  readonly owner: object;
}

export interface ReplyRequest extends ReplySettings, Spelling {
  readonly prompts: readonly (readonly number[])[];
  /** The pictures of the one prompt. Its replies are submitted when the tower has read them. */
  readonly media?: Promise<readonly MediaSpan[]>;
  /** The caller will send each prompt back. With `topLogprobs`, prompts are scored. */
  readonly echo?: boolean;
  /** One for each reply. */
  readonly constraints?: readonly Constraint[];
  readonly extraEndTokens?: readonly number[];
}

export interface Finish {
  readonly type: "finish";
  readonly reason: "stop" | "length" | "tool_calls";
  /** The stop string that ended the reply, if one did. */
  readonly stop?: string;
  readonly tokens: number;
  readonly cachedTokens: number;
  readonly reasoningTokens?: number;
}

/** A generated token, and where its text begins in the reply. */
export type Spelled = Scored & { readonly offset: number; readonly ends: boolean };

/** Each token gives a `text` event, which may be empty. `scores` comes first, and only for a prompt's first reply. */
export type ReplyEvent =
  | { readonly type: "scores"; readonly scores: readonly Scored[] }
  | { readonly type: "text"; readonly text: string; readonly token?: Spelled }
  | Finish;

/** `index` is the prompt's × choices + the choice's. */
export type Indexed<Event> = Event & { readonly index: number };

function seedFor(seed: number | string, choice: number): number {
  return createHash("sha256").update(`${seed} ${choice}`).digest().readUIntLE(0, 6);
}

function jobsFor(model: TextModel, request: ReplyRequest): Job[] {
  const { prompts, choices, minTokens, ignoreEos: ignoreEnd, sampling, topLogprobs } = request;
  const endTokens = [...model.endTokens, ...(request.extraEndTokens ?? [])];
  return prompts.flatMap((prompt, promptIndex) => {
    const maxTokens = Math.min(request.maxTokens, model.contextTokens - prompt.length);
    return Array.from({ length: choices }, (_, choice): Job => {
      const seed = seedFor(request.seed ?? randomUUID(), choice);
      const constraint = request.constraints?.[promptIndex * choices + choice];
      // The last prompt token has no successor to score, but a job scores every row.
      const targets = request.echo && topLogprobs !== undefined && choice === 0 ? [...prompt.slice(1), 0] : undefined;
      const task: Job["task"] =
        maxTokens > 0
          ? {
              type: "generate",
              maxTokens,
              minTokens,
              endTokens,
              ignoreEnd,
              suppressed: model.suppressedTokens,
              sampling: { ...sampling, seed },
              constraint,
              targets,
            }
          : { type: "score", targets: targets ?? [] };
      return { prompt, topLogprobs, follows: choice > 0, task };
    });
  });
}

/** Gives each job's events at once, so that a stream can open while the tower works. */
function submittedLater(jobs: readonly Job[], all: Promise<AsyncIterable<JobEvent>[]>): AsyncIterable<JobEvent>[] {
  // A reply that is never read must not leave the failure unhandled.
  all.catch(() => {});
  return jobs.map(async function* (_, index) {
    yield* (await all)[index];
  });
}

/** Admits every reply or throws, unless they wait for `media`. The work is freed when `signal` aborts. */
export function startReplies(
  { queue, text: model, adapter }: TextGenerator,
  request: ReplyRequest,
  signal: AbortSignal,
): AsyncIterable<ReplyEvent>[] {
  checkTokenIds(
    request.sampling.biases.map(({ token }) => token),
    model.vocabulary,
    "logit_bias",
  );
  const { maxTokens, bytes } = sizeReplies(request, model.contextTokens, request.allowance.roomBytes);
  request.allowance.take(bytes);
  const jobs = jobsFor(model, { ...request, maxTokens }).map((job) => ({ ...job, adapter: adapter?.fingerprint }));
  const stops = compileStops(request.stop);
  const submit = (media?: readonly MediaSpan[]): AsyncIterable<JobEvent>[] =>
    queue.submitAll(media ? jobs.map((job) => ({ ...job, media })) : jobs, signal, request.owner);
  const submitted = request.media ? submittedLater(jobs, request.media.then(submit)) : submit();
  return submitted.map((events, index) => spell(events, model, request, jobs[index], new StopWords(stops)));
}

async function* spell(
  events: AsyncIterable<JobEvent>,
  { tokenizer }: TextModel,
  request: ReplyRequest,
  job: Job,
  stops: StopWords,
): AsyncGenerator<ReplyEvent> {
  const speller = new Speller(tokenizer, request, job.task.type === "generate" ? job.task.endTokens : []);
  const scores: Scored[] = [];
  let [tokens, cachedTokens] = [0, 0];
  for await (const event of events) {
    if (event.type === "scores") {
      if (scores.push(...event.scores) === job.prompt.length) yield { type: "scores", scores: scores.slice(0, -1) };
      continue;
    }
    if (event.type !== "token") continue;
    tokens++;
    const { id, finish, scored } = event;
    ({ cachedTokens } = event);
    const offset = speller.length;
    const piece = speller.push(id);
    let text =
      piece === undefined && finish !== "stop"
        ? stops.push(Buffer.from(tokenizer.bytesOf(id)).toString(), true)
        : stops.push(piece ?? "");
    if (finish && !stops.stopped) text += stops.push(speller.flush()) + stops.flush();
    yield { type: "text", text, token: scored && { ...scored, offset, ends: finish === "stop" } };

    const reason = stops.stopped ? "stop" : finish;
    if (reason) return yield { type: "finish", reason, stop: stops.found, tokens, cachedTokens };
  }
  // The job only scored, or the context shrank while it ran.
  const rest = stops.push(speller.flush()) + stops.flush();
  if (rest) yield { type: "text", text: rest };
  yield { type: "finish", reason: "length", tokens, cachedTokens };
}

/** Interleaves replies as their events come. The first failure ends them all, once the caller aborts its signal. */
export function merge<Event extends object>(replies: readonly AsyncIterable<Event>[]): AsyncIterable<Indexed<Event>> {
  const merged = new AsyncQueue<Indexed<Event>>();
  const pumps = replies.map(async (events, index) => {
    for await (const event of events) merged.push({ ...event, index });
  });
  Promise.all(pumps).then(
    () => merged.end(),
    (error) => merged.end(error),
  );
  return merged;
}
