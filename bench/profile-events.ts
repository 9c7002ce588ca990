// Reads the file that ONNX Runtime's profiler writes.
import { readFile } from "node:fs/promises";
import { z } from "zod";

const eventSchema = z.object({
  cat: z.string(),
  name: z.string(),
  /** In microseconds, as is `dur`. */
  ts: z.number(),
  dur: z.number(),
  args: z.object({ op_name: z.string().optional() }).optional(),
});
type ProfileEvent = z.infer<typeof eventSchema>;

export interface Timed {
  readonly operator: string;
  readonly ms: number;
}

/** One run of a graph. */
export interface ProfiledRun {
  readonly ms: number;
  readonly uploadMs: number;
  /** It includes waiting for the device to finish. */
  readonly readBackMs: number;
  /** How long the host spent in each operator. */
  readonly operators: readonly Timed[];
  /** How long the device spent in each shader. Only WebGPU reports these. */
  readonly shaders: readonly Timed[];
}

function endOf({ ts, dur }: ProfileEvent): number {
  return ts + dur;
}

/** Leaves out what ran inside a loop, whose time the loop's own event has. */
function outermost(events: readonly ProfileEvent[]): ProfileEvent[] {
  const kept: ProfileEvent[] = [];
  for (const event of events.toSorted((a, b) => a.ts - b.ts || b.dur - a.dur)) {
    const outer = kept.at(-1);
    if (!outer || event.ts >= endOf(outer) || endOf(event) > endOf(outer)) kept.push(event);
  }
  return kept;
}

/** The device has a clock of its own, so its events are told apart by their order: each run starts with the same one. */
function shadersByRun(events: readonly ProfileEvent[]): Timed[][] {
  const runs: Timed[][] = [];
  for (const { name, dur } of events) {
    if (name === events[0].name) runs.push([]);
    // The name is NODE&OPERATOR&PROGRAM.
    runs[runs.length - 1].push({ operator: name.split("&")[1], ms: dur / 1000 });
  }
  return runs;
}

export async function readProfile(path: string): Promise<ProfiledRun[]> {
  const events = z.array(eventSchema).parse(JSON.parse(await readFile(path, "utf8")));
  const executions = outermost(events.filter(({ name }) => name === "SequentialExecutor::Execute"));
  const nodes = outermost(events.filter(({ cat }) => cat === "Node"));
  const shaders = shadersByRun(events.filter(({ cat }) => cat === "Api"));
  return events
    .filter(({ name }) => name === "model_run")
    .map((run, index) => ({
      ms: run.dur / 1000,
      uploadMs: (executions[index].ts - run.ts) / 1000,
      readBackMs: (endOf(run) - endOf(executions[index])) / 1000,
      operators: nodes
        .filter(({ ts }) => ts >= run.ts && ts <= endOf(run))
        .map(({ args, dur }) => ({ operator: args?.op_name ?? "", ms: dur / 1000 })),
      shaders: shaders[index] ?? [],
    }));
}
