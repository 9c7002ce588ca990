// Sends any number of inputs, in requests that a gateway takes.
import { invalid, RingletError } from "../shared/errors.js";
import { MIB } from "../shared/format.js";

const MAX_BATCH_INPUTS = 2048;
/** Well under a gateway's limit on a body. */
const MAX_BATCH_BYTES = 4 * MIB;

/** An input that is too large for any batch goes alone, and the gateway says whether it will do. */
function* batchesOf<Input>(inputs: readonly Input[]): Generator<Input[]> {
  let batch: Input[] = [];
  let batchBytes = 0;
  for (const input of inputs) {
    const bytes = Buffer.byteLength(JSON.stringify(input)) + ",".length;
    if (batch.length === MAX_BATCH_INPUTS || (batch.length > 0 && batchBytes + bytes > MAX_BATCH_BYTES)) {
      yield batch;
      [batch, batchBytes] = [[], 0];
    }
    batch.push(input);
    batchBytes += bytes;
  }
  if (batch.length > 0) yield batch;
}

/** The gateway counts from the start of the batch, and the caller from the start of all the inputs. */
function renumbered(error: unknown, firstIndex: number): unknown {
  const index = /(?<=\binputs?\[)\d+/;
  if (!(error instanceof RingletError && error.param && index.test(error.param))) return error;
  const shift = (text: string): string => text.replace(index, (found) => String(firstIndex + Number(found)));
  return new RingletError(error.kind, shift(error.message), { param: shift(error.param), code: error.code });
}

/** `send` gives a result for each input of a batch, in order. */
export async function inBatches<Input, Result>(
  inputs: readonly Input[],
  send: (batch: Input[]) => Promise<Result[]>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (const batch of batchesOf(inputs)) {
    const some = await send(batch).catch((error) => Promise.reject(renumbered(error, results.length)));
    if (some.length !== batch.length)
      throw invalid(`the gateway gave ${some.length} results for ${batch.length} inputs`);
    results.push(...some);
  }
  return results;
}
