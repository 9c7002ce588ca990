import { z } from "zod";

const bytes = z.number().min(0);

/** The JSON in SendOpaqueStatus. `instance` is the sending node's. */
export const statusSchema = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("download_progress"),
    instance: z.string().optional(),
    done_bytes: bytes.default(0),
    total_bytes: bytes.default(0),
  }),
  z.object({ type: z.literal("node_status"), instance: z.string().optional(), rss_bytes: bytes.optional() }),
]);
export type OpaqueStatus = z.infer<typeof statusSchema>;
