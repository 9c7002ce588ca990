// Making a large vocabulary's tokenizer files takes a second or two, which would stall every other model's streams.
import type { Metadata } from "../../shared/checkpoint/gguf/header.js";
import { ProcessCalls } from "../../shared/process-rpc.js";
import type { TextsApi } from "./gguf-texts-worker.js";

const HEAP_LIMIT_MIB = 2048;
const TIME_LIMIT_MS = 120_000;

export function textsInOwnProcess(metadata: Metadata): Promise<Record<string, string>> {
  const child = new ProcessCalls<TextsApi>({
    script: new URL("./gguf-texts-worker.js", import.meta.url),
    heapMiB: HEAP_LIMIT_MIB,
    timeoutMs: () => TIME_LIMIT_MS,
  });
  return child.call("textsOf", metadata).finally(() => child.end());
}
