// The entry point of a TokenizerThread.
import { parentPort, workerData } from "node:worker_threads";
import { messageOf } from "../../shared/errors.js";
import { buildTokenizer, type TokenizerCalls, type Vocabulary } from "../../shared/text/build-tokenizer.js";

export interface TokenizerCall {
  readonly call: number;
  readonly method: keyof TokenizerCalls;
  readonly args: readonly unknown[];
}

export type TokenizerMessage =
  | { readonly vocabulary: Vocabulary }
  | { readonly call: number; readonly result: unknown }
  | { readonly call: number; readonly error: string };

function tell(message: TokenizerMessage): void {
  parentPort?.postMessage(message);
}

const built = buildTokenizer(workerData);
tell({ vocabulary: built.vocabulary });
parentPort?.on("message", async ({ call, method, args }: TokenizerCall) => {
  try {
    tell({ call, result: await Reflect.apply(built[method], built, args) });
  } catch (error) {
    tell({ call, error: messageOf(error) });
  }
});
