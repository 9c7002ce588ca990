import type { EncodeTask, Job, JobEvent, JobRunner } from "./job.js";

/** A text's token ids, or a tile's `pixels`. */
export interface EncoderInput extends Omit<EncodeTask, "type"> {
  readonly ids?: readonly number[];
}

async function valuesOf(events: AsyncIterable<JobEvent>): Promise<Float32Array> {
  for await (const event of events) if (event.type === "values") return event.values;
  throw new Error("the job ended without its output");
}

/**
 * Admits all of the inputs at once or throws, and resolves with their outputs in order. After a failure, the rest are
 * freed when `signal` aborts. `owner` is as in `submitAll`.
 */
export async function encodeAll(
  queue: JobRunner,
  inputs: readonly EncoderInput[],
  signal: AbortSignal,
  owner?: object,
): Promise<Float32Array[]> {
  const jobs = inputs.map(({ ids = [], ...task }): Job => ({ prompt: ids, task: { type: "encode", ...task } }));
  // A step of inputs that are alike in length holds more of them, and attends to them together.
  const sorted = jobs.toSorted((a, b) => b.prompt.length - a.prompt.length);
  const outputs = new Map(queue.submitAll(sorted, signal, owner).map((events, at) => [sorted[at], valuesOf(events)]));
  return Promise.all(jobs.flatMap((job) => outputs.get(job) ?? []));
}
