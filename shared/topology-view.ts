// The body of GET /v1/topology, which the gateway writes and the page and `ringlet status` read.
import { z } from "zod";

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
  /** In the order that a step visits them, then the standbys. */
  nodes: z.array(nodeView),
  load: z.object({ running: count, waiting: count, used_pages: count, cached_pages: count, pages: count }),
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
});
export type TopologyView = z.infer<typeof topologyView>;
