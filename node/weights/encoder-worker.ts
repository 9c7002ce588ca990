// One thread of an EncoderPool.
import { serveCalls } from "../worker-rpc.js";
import { encodeRows } from "./quantise.js";

const api = { encodeRows };
export type EncoderApi = typeof api;
serveCalls(api);
