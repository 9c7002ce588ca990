// The entry point of a TokenizerThread.
import { parentPort, workerData } from "node:worker_threads";
import { messageOf } from "../../shared/errors.js";
import { buildTokenizer, type Vocabulary } from "../../shared/text/build-tokenizer.js";

export interface EncodeCall {
  readonly call: number;
  readonly text: string;
  readonly addSpecialTokens: boolean;
}

export type TokenizerMessage =
  | { readonly vocabulary: Vocabulary }
  | { readonly call: number; readonly ids: number[] }
  | { readonly call: number; readonly error: string };

function tell(message: TokenizerMessage): void {
  parentPort?.postMessage(message);
}

const { vocabulary, encode } = buildTokenizer(workerData);
tell({ vocabulary });
parentPort?.on("message", ({ call, text, addSpecialTokens }: EncodeCall) =>
  encode(text, addSpecialTokens).then(
    (ids) => tell({ call, ids }),
    (error) => tell({ call, error: messageOf(error) }),
  ),
);
