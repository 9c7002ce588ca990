// The process that gguf-texts.ts starts.
import { textsOf } from "../../shared/checkpoint/gguf/tokenizer.js";
import { serveParent } from "../../shared/process-rpc.js";

const api = { textsOf };
export type TextsApi = typeof api;
serveParent(api);
