// A request with nothing to say loads its model, or with a `keep_alive` of 0 unloads it.
import type { FastifyRequest } from "fastify";
import { RingletError } from "../../../shared/errors.js";
import { quote } from "../../../shared/format.js";
import type { Job } from "../../engine/job.js";
import type { ServedModel } from "../../models/served-model.js";
import type { CommonFields } from "./fields.js";
import { lineOf, type Wording } from "./replies.js";

/** The least work there is. Like any job, it brings back a model that is swapped out. */
const ONE_TOKEN: Job = { prompt: [0], task: { type: "score", targets: [0] } };

export async function loadOrUnload(
  { name, queue, deployment }: ServedModel,
  request: FastifyRequest,
  body: CommonFields,
  wording: Wording,
): Promise<object> {
  const unloads = body.keep_alive === 0;
  if (unloads && deployment.options.pinned) {
    const message = `${quote(name)} is pinned, so it stays in memory. Run \`ringlet unload\` to remove it.`;
    throw new RingletError("precondition", message, { param: "keep_alive" });
  }
  if (!unloads) for await (const _event of queue.submit(ONE_TOKEN, request.closed));
  return lineOf(body.model || name, wording({ content: "" }), { done_reason: unloads ? "unload" : "load" });
}
