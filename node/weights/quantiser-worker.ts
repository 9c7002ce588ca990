// One thread of a QuantiserPool.
import { serveCalls } from "../worker-rpc.js";
import { encodeRows } from "./quantise.js";

const api = { encodeRows };
export type QuantiserApi = typeof api;
serveCalls(api);
