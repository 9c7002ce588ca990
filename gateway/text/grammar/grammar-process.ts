// A client chooses how much work a grammar is, so it runs where it can be stopped and thrown away.
import { ProcessCalls } from "../../../shared/process-rpc.js";
import type { GrammarApi } from "./grammar-worker.js";

const START_TIMEOUT_MS = 60_000;
const CALL_TIMEOUT_MS = 10_000;
const HEAP_LIMIT_MIB = 256;

export const PROCESS_LIMITS = `${CALL_TIMEOUT_MS / 1000} s and ${HEAP_LIMIT_MIB} MiB`;

export class GrammarProcess extends ProcessCalls<GrammarApi> {
  constructor(onEnd?: () => void) {
    super({
      script: new URL("./grammar-worker.js", import.meta.url),
      heapMiB: HEAP_LIMIT_MIB,
      timeoutMs: (method) => (method === "indexTokens" || method === "load" ? START_TIMEOUT_MS : CALL_TIMEOUT_MS),
      onEnd,
    });
  }
}
