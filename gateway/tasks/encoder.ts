// One request's use of a model that reads its inputs whole.
import { invalid } from "../../shared/errors.js";
import type { Purpose } from "../../shared/model/purpose.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { MAX_PASS_VALUES } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import { textValuesOf } from "../../shared/wire/pass.js";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import { type EncoderInput, encodeAll } from "../engine/encode.js";
import type { JobRunner } from "../engine/job.js";
import { ownTurn } from "../event-loop.js";
import type { Allowance } from "../text/memory-budget.js";
import type { TextModel } from "../text/text-model.js";

/** The floats that one request's inputs may give: 256 MiB of them. */
const MAX_REQUEST_VALUES = 2 ** 26;
/** A token's id and type are held by the request, by its job and by its step. */
const TOKEN_BYTES = 48;
/** Work on this many tokens or values takes a few milliseconds. */
const WORK_PER_TURN = 65_536;
/** What an input costs to submit, besides its tokens. */
const INPUT_WORK = 64;

export interface TextInput extends EncoderInput {
  readonly ids: readonly number[];
}

export interface EncoderParts {
  readonly spec: ModelSpec;
  readonly text: TextModel;
  readonly queue: JobRunner;
  readonly signal: AbortSignal;
  readonly allowance: Allowance;
  /** Hears how many tokens the request has sent to the model so far. */
  onTokens(tokens: number): void;
}

type PurposeOf<Task extends Purpose["task"]> = Extract<Purpose, { task: Task }>;

function isFor<Task extends Purpose["task"]>(purpose: Purpose | undefined, task: Task): purpose is PurposeOf<Task> {
  return purpose?.task === task;
}

export class Encoder {
  readonly text: TextModel;
  readonly tokenizer: Tokenizer;
  readonly contextTokens: number;
  readonly signal: AbortSignal;
  readonly allowance: Allowance;
  /** How many have been sent to the model. */
  tokens = 0;
  private workSinceTurn = 0;

  constructor(private readonly parts: EncoderParts) {
    this.text = parts.text;
    this.tokenizer = parts.text.tokenizer;
    this.contextTokens = parts.text.contextTokens;
    this.signal = parts.signal;
    this.allowance = parts.allowance;
  }

  /** A route has checked that the model is for its task. */
  purpose<Task extends Purpose["task"]>(task: Task): PurposeOf<Task> {
    const { purpose } = this.parts.spec;
    if (!isFor(purpose, task)) throw new Error(`the model is not for ${task}`);
    return purpose;
  }

  /** Await this before handling `work` tokens or values. It gives the event loop a turn whenever enough have added up. */
  async pace(work: number): Promise<void> {
    this.workSinceTurn += work;
    if (this.workSinceTurn < WORK_PER_TURN) return;
    this.workSinceTurn = 0;
    await ownTurn();
    this.signal.throwIfAborted();
  }

  /** Gives each input's output. All are checked first, because a node that refuses an input ends the ring's epoch. */
  async run(inputs: readonly TextInput[], field: string): Promise<Float32Array[]> {
    // Each batch is submitted in a turn of the event loop of its own.
    const batches: TextInput[][] = [];
    let [room, values] = [0, 0];
    for (const input of inputs) {
      await this.pace(input.ids.length);
      values += this.checkedValues(input, field);
      if (room <= 0) {
        batches.push([]);
        room = 2 * WORK_PER_TURN;
      }
      batches[batches.length - 1].push(this.withKnownTypes(input));
      room -= input.ids.length + INPUT_WORK;
    }
    if (values > MAX_REQUEST_VALUES) {
      const message = `'${field}' would give ${values} numbers, and one request may have ${MAX_REQUEST_VALUES}. Send less at once.`;
      throw invalid(message, { param: field, code: "reply_too_large" });
    }
    const tokens = sum(inputs.map(({ ids }) => ids.length));
    this.allowance.take(tokens * TOKEN_BYTES + values * Float32Array.BYTES_PER_ELEMENT);
    this.tokens += tokens;
    this.parts.onTokens(this.tokens);

    const outputs: Promise<Float32Array[]>[] = [];
    const submitting = new AbortController();
    if (batches.length > 1) this.parts.queue.expect(this.allowance, AbortSignal.any([this.signal, submitting.signal]));
    for (const batch of batches) {
      if (outputs.length > 0) await this.pace(WORK_PER_TURN);
      const output = encodeAll(this.parts.queue, batch, this.signal, this.allowance);
      // It may fail before the last batch is submitted, and is awaited only then.
      output.catch(() => {});
      outputs.push(output);
    }
    submitting.abort();
    return (await Promise.all(outputs)).flat();
  }

  /** Checks the input, and gives the number of values in its output. */
  private checkedValues({ ids, rows }: TextInput, field: string): number {
    const { spec } = this.parts;
    if (ids.length === 0) {
      throw invalid(`'${field}' has a text that gives no tokens.`, { param: field, code: "invalid_value" });
    }
    if (ids.length > this.contextTokens) throw new Error(`an input of ${ids.length} tokens was not cut to fit`);
    // A tokenizer may have added tokens that the model lacks.
    checkTokenIds(ids, spec.vocabulary, field);
    const values = textValuesOf(spec, rows?.length || ids.length);
    if (values <= MAX_PASS_VALUES) return values;
    const message = `A text in '${field}' would give ${values} numbers, and may give ${MAX_PASS_VALUES}. Send a shorter one.`;
    throw invalid(message, { param: field, code: "reply_too_large" });
  }

  /** DistilBERT has no types and RoBERTa has one, whatever their tokenizers say of a pair. */
  private withKnownTypes({ ids, rows, typeIds }: TextInput): TextInput {
    const types = this.parts.spec.input.types?.count ?? 1;
    const usable = typeIds?.some((id) => id > 0) && typeIds.every((id) => id < types);
    return { ids, rows, typeIds: usable ? typeIds : undefined };
  }
}
