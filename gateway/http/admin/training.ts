// The /train routes. The caller drives a run step by step, and keeps its data and its checkpoints.
import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import { invalid, messageOf, RingletError } from "../../../shared/errors.js";
import { MIB } from "../../../shared/format.js";
import { type Example, IGNORED, MAX_BATCH_EXAMPLES, MAX_EXAMPLE_TOKENS } from "../../../shared/training/examples.js";
import { DEFAULT_RANK, MAX_RANK } from "../../../shared/training/parameters.js";
import { PIECE_BYTES, STATE_VERSION } from "../../../shared/training/views.js";
import { ownTurn } from "../../event-loop.js";
import type { Catalog } from "../../models/catalog.js";
import type { ServedModel } from "../../models/served-model.js";
import { modelName } from "../../models/settings.js";
import { examplesOfChat, examplesOfText } from "../../training/examples.js";
import { MICRO_BATCH_TOKENS } from "../../training/micro-batches.js";
import { checkTrainable, type TrainingRuns } from "../../training/runs.js";
import type { AccessOptions } from "../access.js";
import { chatSchema, conversationOf } from "../chat/request.js";
import { jsonObject, list, tokenIds } from "../lists.js";
import { clientCard } from "../model-card.js";
import { requestedModel } from "../requested-model.js";
import { thinkingOf, toolOf } from "../turn-fields.js";
import { validate } from "../validate.js";
import { checkMayManageModels } from "./operator.js";

const MAX_RECORDS = 1024;
/** Room for a largest batch, and for a largest document with its escapes. */
const MAX_BODY_BYTES = 16 * MIB;

const model = z.string().nullish();
const ofRun = z.object({ run: z.string().min(1) });
const offset = z.int().min(0);
const rowLength = { min: 1, max: MAX_EXAMPLE_TOKENS };

const examplesSchema = z.object({ model, records: list(jsonObject, { max: MAX_RECORDS }) });
const textSchema = z.object({ text: z.string() });
const conversationSchema = chatSchema.pick({
  messages: true,
  tools: true,
  chat_template_kwargs: true,
  reasoning_effort: true,
});
const weightsSchema = z.object({ messages: z.array(z.object({ weight: z.literal([0, 1]).nullish() })) });
const startSchema = z.object({
  model,
  name: modelName,
  rank: z.int().min(1).max(MAX_RANK).nullish(),
  longest_example: z.int().min(1).max(MAX_EXAMPLE_TOKENS).nullish(),
  step: offset.nullish(),
  steps: offset.nullish(),
});
const stepSchema = ofRun.extend({
  examples: list(z.object({ tokens: tokenIds(rowLength), targets: tokenIds(rowLength, IGNORED) }), {
    min: 1,
    max: MAX_BATCH_EXAMPLES,
  }),
  learning_rate: z.number().min(0).nullish(),
});
const readSchema = ofRun.extend({ file: z.string(), start: offset });
const writeSchema = ofRun.extend({ start: offset, data: z.base64() });

function examplesOf(served: ServedModel, record: object, signal: AbortSignal): Promise<Example[]> {
  if (!("messages" in record) || record.messages === null) {
    if (!("text" in record)) throw invalid('expected a "text" or a "messages" field');
    return examplesOfText(served, validate(textSchema, record).text, signal);
  }
  const body = validate(conversationSchema, record);
  const { messages, attachments } = conversationOf(body);
  if (attachments.pictures.length > 0) throw invalid("it has a picture, and only text can be learned");
  const weights = validate(weightsSchema, record).messages;
  // No request asks for a greeting, and many templates have no prompt for one.
  const firstUser = messages.findIndex(({ role }) => role === "user");
  const turns = messages.flatMap(({ role }, index) =>
    role === "assistant" && index > firstUser && weights[index].weight !== 0 ? index : [],
  );
  if (turns.length === 0) throw invalid("it has no assistant message to learn");
  const tools = body.tools?.map((tool) => toolOf(tool.function));
  return examplesOfChat(
    served,
    {
      messages,
      tools,
      continueLast: false,
      variables: body.chat_template_kwargs ?? undefined,
      ...thinkingOf(body.reasoning_effort),
    },
    turns,
    signal,
  );
}

export function trainingRoutes(
  app: FastifyInstance,
  catalog: Catalog,
  runs: TrainingRuns,
  access: AccessOptions,
): void {
  function route<Body>(
    name: string,
    summary: string,
    body: z.ZodObject & z.ZodType<Body>,
    answer: (body: Body, request: FastifyRequest) => object | Promise<object>,
  ): void {
    const onRequest = async (request: FastifyRequest): Promise<void> => checkMayManageModels(request, access);
    app.post(
      `/train/${name}`,
      { onRequest, config: { operation: { summary, body }, maxBodyBytes: MAX_BODY_BYTES } },
      (request) => answer(validate<Body>(body, request.body), request),
    );
  }

  route("examples", "Turn texts and conversations into tokens and targets", examplesSchema, async (body, request) => {
    const served = requestedModel(catalog, request, body.model, "completion");
    checkTrainable(served);
    const records: unknown[] = [];
    for (const record of body.records) {
      await ownTurn();
      request.closed.throwIfAborted();
      try {
        records.push(await examplesOf(served, record, request.closed));
      } catch (error) {
        if (!(error instanceof RingletError && error.kind === "invalid")) throw error;
        records.push({ error: messageOf(error) });
      }
    }
    const { manifest, spec } = served.checkpoint;
    return { model: served.name, fingerprint: manifest.fingerprint, hidden_size: spec.hidden, records };
  });

  route("start", "Open a training run", startSchema, async (body, request) => {
    const base = requestedModel(catalog, request, body.model, "completion");
    const rank = body.rank ?? DEFAULT_RANK;
    const tokens = Math.max(MICRO_BATCH_TOKENS, body.longest_example ?? 0);
    const run = await runs.start(base, {
      name: body.name,
      rank,
      alpha: 2 * rank,
      tokens,
      step: body.step ?? 0,
      steps: body.steps ?? undefined,
    });
    const devices = await run.prepare(request.closed).catch((error) => {
      runs.end(run);
      throw error;
    });
    const notes = devices.some((device) => device !== "cpu") ? ["Nodes that serve on a GPU train on their CPU"] : [];
    return { run: run.id, state_version: STATE_VERSION, notes };
  });

  route("step", "A batch's loss and, given a learning rate, one optimiser step", stepSchema, async (body, request) => {
    const run = runs.find(body.run);
    const loss = await run.take(body.examples, body.learning_rate ?? undefined, request.closed);
    return { step: run.step, loss };
  });

  route("save", "Make a run's files, and list their sizes", ofRun, async (body, request) => {
    const run = runs.find(body.run);
    const files = Object.entries(await run.save(request.closed));
    return { step: run.step, files: Object.fromEntries(files.map(([name, { length }]) => [name, length])) };
  });

  route("read", "Up to 2 MiB of one of those files, in base64", readSchema, ({ run, file, start }) => ({
    data: runs
      .find(run)
      .file(file)
      .subarray(start, start + PIECE_BYTES)
      .toString("base64"),
  }));

  route("write", "Put back a piece of the state file, to resume", writeSchema, ({ run, start, data }) => {
    runs.find(run).restore(start, Buffer.from(data, "base64"));
    return {};
  });

  route("finish", "Serve a run's adapter under its name, and end the run", ofRun, async (body, request) =>
    clientCard(await runs.finish(runs.find(body.run), request.closed)),
  );

  route("stop", "End a run, and drop its adapter", ofRun, (body) => {
    runs.end(runs.find(runs.idOf(body.run) ?? body.run));
    return {};
  });
}
