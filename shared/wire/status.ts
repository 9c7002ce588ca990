// What a node reports about itself.
import { z } from "zod";

const amount = z.number().min(0);
export const MAX_REPORTED_STEPS = 1024;
/** A LAN or a busy machine may add this much to a round trip, so placement ignores it. */
export const NEGLIGIBLE_DELAY_MS = 40;

const nodeStatus = z.object({
  type: z.literal("node_status"),
  instance: z.string().optional(),
  rss_bytes: amount.optional(),
  /** This and `step_ms` cover the time since the last report. */
  busy: amount.max(1).optional(),
  step_ms: z.array(amount).max(MAX_REPORTED_STEPS).optional(),
  /** Round trips. */
  gateway_ms: amount.optional(),
  next_ms: amount.optional(),
});

/** The JSON that SendOpaqueStatus accepts. Ringlet's own nodes send Report and Progress on the Join stream. */
export const statusSchema = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("download_progress"),
    instance: z.string().optional(),
    done_bytes: amount.default(0),
    total_bytes: amount.default(0),
  }),
  nodeStatus,
]);
