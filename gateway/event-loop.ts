import { setImmediate as nextIteration } from "node:timers/promises";
import pLimit from "p-limit";

const turns = pLimit(1);

/**
 * Await this before each piece of work that may take tens of milliseconds. Callers resume one in each iteration of the
 * event loop, so however many there are, timers and I/O wait for one piece at most.
 */
export function ownTurn(): Promise<void> {
  return turns(() => nextIteration());
}
