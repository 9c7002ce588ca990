// The one client, whether its gateway is across a network or in this process.
import { z } from "zod";
import { parseAs, RingletError } from "../shared/errors.js";
import type { ModelCard } from "../shared/model-view.js";
import { embedTexts } from "./embed.js";
import type { FullClient } from "./full-client.js";
import { queryOptionsSchema, replyTo } from "./generate.js";
import { type GatewayHttp, NO_TIMEOUT, type Post } from "./http.js";
import { parseInput } from "./messages.js";
import { infoOf, readModelCards } from "./models.js";
import { Sessions } from "./sessions.js";
import type { BatchTask, Task, TaskInput, TaskOptions, TaskResult } from "./task-types.js";
import { runTask } from "./tasks.js";
import type { ChatInput, EmbedOptions, QueryOptions, Reply } from "./types.js";

const sessionOptionsSchema = z.strictObject({ model: z.string().min(1).optional() });
const callOptionsSchema = z.looseObject({
  model: z.string().min(1).optional(),
  signal: z.instanceof(AbortSignal).optional(),
});

interface ClientSettings {
  /** Sent with calls that name no model. Without it, the gateway takes its first model that can do each. */
  readonly defaultModel?: string;
  /** Frees whatever stands behind the gateway's API. */
  readonly release?: () => Promise<void>;
}

export function createClient(
  card: ModelCard,
  http: GatewayHttp,
  { defaultModel, release }: ClientSettings,
): FullClient {
  const sessions = new Sessions();
  const calls = new Set<AbortController>();
  const terminated = (): Error =>
    new RingletError("precondition", "this client was terminated", { code: "terminated" });
  let termination: Promise<void> | undefined;

  function checkAlive(): void {
    if (termination) throw terminated();
  }

  /** The caller's signal and `terminate` both abort the call. Its owner aborts it too, when it is over. */
  function beginCall(signal: AbortSignal | undefined): AbortController {
    signal?.throwIfAborted();
    const call = new AbortController();
    const abort = (): void => call.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    calls.add(call);
    call.signal.addEventListener("abort", () => {
      signal?.removeEventListener("abort", abort);
      calls.delete(call);
    });
    return call;
  }

  async function withCall<T>(signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const call = beginCall(signal);
    return work(call.signal).finally(() => call.abort());
  }

  /** `work` gets the options besides `model` and `signal`. The gateway is silent until it has the whole answer. */
  async function posting<T>(options: unknown, work: (post: Post, own: object) => Promise<T>): Promise<T> {
    checkAlive();
    const { model = defaultModel, signal, ...own } = parseAs(callOptionsSchema, options, "the options object");
    return withCall(signal, (ended) =>
      work((path, body, schema) => http.post(path, { model, ...body }, schema, NO_TIMEOUT, ended), own),
    );
  }

  async function* stream(given: ChatInput, givenOptions: QueryOptions = {}): AsyncGenerator<string, Reply, undefined> {
    checkAlive();
    const input = parseInput(given);
    const { session, signal, ...options } = parseAs(queryOptionsSchema, givenOptions, "the options object");
    const call = beginCall(signal);
    try {
      const turn = session === undefined ? undefined : sessions.begin(session, input, call);
      const model = options.model ?? turn?.model ?? defaultModel;
      const reply = yield* replyTo(http, turn?.input ?? input, { ...options, model }, call.signal);
      call.signal.throwIfAborted();
      turn?.commit(reply.text);
      return reply;
    } finally {
      call.abort();
    }
  }

  function embed(text: string, options?: EmbedOptions): Promise<Float32Array>;
  function embed(texts: readonly string[], options?: EmbedOptions): Promise<Float32Array[]>;
  function embed(input: unknown, options: unknown = {}): Promise<Float32Array | Float32Array[]> {
    return posting(options, (post, own) => embedTexts(post, input, own));
  }

  function run<T extends Task>(task: T, input: TaskInput<T>, options?: TaskOptions<T>): Promise<TaskResult<T>>;
  function run<T extends BatchTask>(
    task: T,
    inputs: readonly TaskInput<T>[],
    options?: TaskOptions<T>,
  ): Promise<TaskResult<T>[]>;
  function run(task: unknown, input: unknown, options: unknown = {}): Promise<unknown> {
    return posting(options, (post, own) => runTask(post, task, input, own));
  }

  return {
    model: card.id,
    recommendedSampling: infoOf(card).recommendedSampling,
    async listModels() {
      checkAlive();
      return (await withCall(undefined, (ended) => readModelCards(http, ended))).map(infoOf);
    },
    stream,
    embed,
    run,
    async query(input, options) {
      const pieces = stream(input, options);
      let next = await pieces.next();
      while (!next.done) next = await pieces.next();
      return next.value;
    },
    async createSession(id, options = {}) {
      checkAlive();
      return sessions.create(id, parseAs(sessionOptionsSchema, options, "the options object").model);
    },
    async destroySession(id) {
      checkAlive();
      sessions.destroy(id);
    },
    terminate() {
      for (const call of calls) call.abort(terminated());
      sessions.clear();
      termination ??= http.close().then(release);
      return termination;
    },
  };
}
