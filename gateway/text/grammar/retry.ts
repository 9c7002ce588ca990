// Begins a reply again when it comes to a point from which it cannot satisfy its schema.
import { RingletError } from "../../../shared/errors.js";
import type { Allowance } from "../memory-budget.js";
import type { ReplyEvent, ReplyRequest } from "../reply.js";

const MAX_TRIES = 4;
/** A greedy reply would only come to the same dead end again. */
const MIN_RETRY_TEMPERATURE = 1;

/** For a reply that takes the place of one whose memory has been paid for. */
export const PAID: Allowance = { take() {} };

/** Holds a reply back until it is whole, so that one which comes to a dead end can be begun again. */
export async function* retried(
  first: AsyncIterable<ReplyEvent>,
  again: (tries: number) => AsyncIterable<ReplyEvent>,
): AsyncGenerator<ReplyEvent> {
  for (let tries = 0; ; tries++) {
    const held: ReplyEvent[] = [];
    try {
      for await (const event of tries === 0 ? first : again(tries)) held.push(event);
    } catch (error) {
      if (error instanceof RingletError && error.code === "schema_not_satisfied" && tries + 1 < MAX_TRIES) continue;
      throw error;
    }
    return yield* held;
  }
}

/** `serial` differs for each try of each choice. */
export function retryOf(request: ReplyRequest, serial: number): ReplyRequest {
  const { seed, sampling } = request;
  return {
    ...request,
    choices: 1,
    seed: seed === undefined ? undefined : (seed % 2 ** 32) + serial,
    sampling: { ...sampling, temperature: Math.max(sampling.temperature, MIN_RETRY_TEMPERATURE) },
    allowance: PAID,
  };
}
