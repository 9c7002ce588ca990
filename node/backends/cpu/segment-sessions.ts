// The sessions that run a slice's segments. A segment starts soonest in a session of its own, but each session brings a
// thread pool. So on a node with many threads, like segments share a session and a tree of branches picks one.
import { type InferenceSession, Tensor } from "onnxruntime-node";
import type { Graph } from "../../model/graph.js";
import type { Segment } from "../../model/segments.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { ofLayer } from "../attention-settings.js";
import type { RunnerSettings } from "../backend.js";
import { createSession } from "../session.js";
import type { KvGroup } from "./kv-group.js";

/** Of all the sessions together, and well under what containers and service managers allow a process. */
const MAX_POOL_THREADS = 256;

export interface SegmentOutputs {
  readonly stream: Tensor;
  readonly output: Tensor;
  /** The new rows of each plane of the KV pool, if the segment attends. */
  readonly planes: Tensor[];
}

/** The segments of each session. Those that attend stay apart from the rest, which then need none of their inputs. */
export function shareSessions<Each extends Pick<Segment, "layer">>(
  segments: readonly Each[],
  threads: number,
): Each[][] {
  // The caller is one of a pool's threads.
  const sessionsOfKind = Math.max(1, Math.floor(MAX_POOL_THREADS / 2 / (threads - 1)));
  return [true, false].flatMap((attends) => {
    const alike = segments.filter(({ layer }) => (layer !== undefined) === attends);
    const size = Math.max(1, Math.ceil(alike.length / sessionsOfKind));
    return Array.from({ length: Math.ceil(alike.length / size) }, (_, at) => alike.slice(at * size, (at + 1) * size));
  });
}

/** Builds the segments in `g`, and returns them as a graph of their own. Its input "branch" picks one. */
function graphOf(g: Graph, segments: readonly Segment[], groups: ReadonlyMap<number, KvGroup>, width: number): Graph {
  const [hidden, total] = ["hidden", "sum"].map((name) => g.input(name, "float32", [1, "tokens", width]));
  const [{ layer: firstLayer }] = segments;
  const planes = firstLayer === undefined ? [] : ofLayer(groups, firstLayer).pool.planes;
  const outputs = [
    { name: "stream", type: "float32" as const },
    { name: "output", type: "float32" as const },
    ...planes.map(({ type }, plane) => ({ name: `plane_${plane}`, type })),
  ];
  const types = outputs.map(({ type }) => type);
  const values = g.select(g.input("branch", "int64", [1]), 0, segments.length, types, (branch) => {
    const { layer, build } = segments[branch];
    const { stream, output } = build(hidden, total);
    const fresh = layer === undefined ? undefined : ofLayer(groups, layer).fresh.at(-1);
    return [stream, output, ...(fresh ?? [])].map((value) => g.op("Identity", [value]));
  });
  return g.extract(outputs.map((output, index) => ({ ...output, value: values[index] })));
}

export class SegmentSessions {
  private readonly places = new Map<Segment, { session: InferenceSession; branch: Tensor }>();
  private readonly sessions: InferenceSession[] = [];

  /** `groups` is by layer. */
  static async load(
    g: Graph,
    segments: readonly Segment[],
    groups: ReadonlyMap<number, KvGroup>,
    settings: RunnerSettings,
  ): Promise<SegmentSessions> {
    const { cache, threads } = settings;
    const loaded = new SegmentSessions();
    try {
      for (const sharers of shareSessions(segments, threads)) {
        const graph = graphOf(g, sharers, groups, cache.model.spec.hidden);
        const session = await createSession(graph, { ...settings, folder: cacheFolder(cache), sharesMemory: true });
        loaded.sessions.push(session);
        for (const [branch, segment] of sharers.entries())
          loaded.places.set(segment, { session, branch: new Tensor("int64", [branch], [1]) });
      }
    } catch (error) {
      await loaded.close();
      throw error;
    }
    return loaded;
  }

  async run(segment: Segment, feeds: Record<string, Tensor>): Promise<SegmentOutputs> {
    const place = this.places.get(segment);
    if (!place) throw new Error("that segment is not of this slice");
    const { session, branch } = place;
    const results = await session.run({ ...feeds, branch });
    const [stream, output, ...planes] = session.outputNames.map((name) => results[name]);
    return { stream, output, planes };
  }

  async close(): Promise<void> {
    await Promise.all(this.sessions.map((session) => session.release()));
  }
}
