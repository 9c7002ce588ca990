// The body of GET /v1/topology, which the gateway writes and the page and `ringlet status` read.
import { z } from "zod";
import { runView } from "./training/views.js";

const count = z.number();
/** Null until the node has reported it. */
const measured = z.number().nullable();

const nodeView = z.object({
  id: z.string(),
  address: z.string(),
  device: z.string(),
  chip: z.string(),
  /** Half-open. Null for a standby. */
  layers: z.object({ start: count, end: count }).nullable(),
  /** Set on a member of a tensor-parallel group: its parts of those layers, half-open. A group's members are neighbours. */
  slice: z.object({ start: count, end: count, of: count }).optional(),
  problem: z.string().optional(),
  download: z.object({ done_bytes: count, total_bytes: count }).optional(),
  /** `planned_bytes` is its layers, their KV pool and scratch. `rss_bytes` leaves out a GPU's own memory. */
  memory: z.object({ limit_bytes: count, planned_bytes: count, rss_bytes: measured }),
  /** The share of the last second that it spent running steps. */
  busy: measured,
  /** The mean, over the last second in which it ran any. */
  step_ms: measured,
  /** A round trip to the next node or, from the last node and from standbys, to the gateway. */
  link_ms: measured,
});
export type NodeView = z.infer<typeof nodeView>;

const ringEvent = z.object({
  id: count,
  /** Unix milliseconds. */
  time: count,
  kind: z.enum(["ready", "fault", "notice"]),
  text: z.string(),
});
export type RingEvent = z.infer<typeof ringEvent>;

const load = z.object({ running: count, waiting: count, used_pages: count, cached_pages: count, pages: count });

/**
 * - `waiting`: no plan can be made. `loading` and `recovering`: a plan is on its way.
 * - `swapped`: other models have the memory, and a request brings this one back.
 */
export const ringState = z.enum(["waiting", "loading", "ready", "recovering", "swapped"]);
export type RingState = z.infer<typeof ringState>;

/** Present when tensor-parallel groups were asked for. */
const groupingView = z.object({
  /** Why there are none. */
  reason: z.string().optional(),
  /** For one stream at a short context: how many times faster than without groups, and its time for a token. */
  predicted_gain: count.optional(),
  predicted_token_ms: count.optional(),
});
export type GroupingView = z.infer<typeof groupingView>;

/** One replica of one model. */
const ringView = z.object({
  model: z.string(),
  /** Set on the ring of a draft model, which takes no requests. */
  drafts_for: z.string().optional(),
  state: ringState,
  reason: z.string().optional(),
  epoch: count,
  /** The model's layers. */
  layers: count,
  /** A round trip between the gateway and the first node. */
  link_ms: measured,
  /** Those that hold its layers, in the order that a step visits them. */
  nodes: z.array(nodeView),
  tensor_parallel: groupingView.optional(),
  load,
});
export type RingView = z.infer<typeof ringView>;

/** Every field but `rings`, `training`, `totals`, `uptime_ms` and `events` describes the default model. */
export const topologyView = z.object({
  model: z.string(),
  quant: z.string(),
  layers: count,
  context_tokens: count,
  /** Whether the model has a chat template. */
  chat: z.boolean(),
  epoch: count,
  state: z.enum(["waiting", "loading", "ready", "recovering", "draining"]),
  reason: z.string().optional(),
  missing_bytes: count.optional(),
  uptime_ms: count,
  /** A round trip between the gateway and the first node. */
  link_ms: measured,
  /** Every node: each replica's, in the order that a step visits them, and then those without layers of this model. */
  nodes: z.array(nodeView),
  load,
  totals: z.object({
    prompt_tokens: count,
    generated_tokens: count,
    cached_tokens: count,
    drafted_tokens: count,
    accepted_draft_tokens: count,
    recoveries: count,
  }),
  /** Oldest first. */
  events: z.array(ringEvent),
  /** At least one for each model that has been opened, the default model's first. Older gateways send none. */
  rings: z.array(ringView).default([]),
  /** Training runs, the newest last. */
  training: z.array(runView).default([]),
});
export type TopologyView = z.infer<typeof topologyView>;
