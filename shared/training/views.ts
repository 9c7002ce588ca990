// The bodies of the /train routes, which the gateway writes and `ringlet train` and the page read.
import { z } from "zod";

/** The file that a run can go on from. The others that it has are PEFT's. */
export const STATE_FILE = "state";
/** Goes up with any change to what lies where in that file. */
export const STATE_VERSION = 1;
/** The most of a file that one call reads or writes. */
export const PIECE_BYTES = 2 ** 21;

const ids = z.array(z.number());

export const examplesView = z.object({
  model: z.string(),
  /** Differs whenever the checkpoint does. */
  fingerprint: z.string(),
  hidden_size: z.number(),
  /** One for each record that was sent: its examples, or what is wrong with it. */
  records: z.array(z.union([z.array(z.object({ tokens: ids, targets: ids })), z.object({ error: z.string() })])),
});
export type ExamplesView = z.infer<typeof examplesView>;

export const startedView = z.object({ run: z.string(), state_version: z.number(), notes: z.array(z.string()) });
export const stepView = z.object({ step: z.number(), loss: z.number() });
/** `files` has each one's size. */
export const savedView = z.object({ step: z.number(), files: z.record(z.string(), z.number()) });
export const pieceView = z.object({ data: z.string() });

export const runView = z.object({
  name: z.string(),
  model: z.string(),
  /** `paused` has had no call for a while, and holds nothing on the nodes. */
  state: z.enum(["training", "paused", "finished"]),
  step: z.number(),
  /** How many it is to take, if its caller said. */
  steps: z.number().optional(),
  /** A step and a loss. A long run's points are each the mean of several steps. */
  losses: z.array(z.tuple([z.number(), z.number()])),
});
export type RunView = z.infer<typeof runView>;
