// The library. Everything exported here is a promise to its users; docs/library.md describes it.
export { type ErrorKind, RingletError } from "../shared/errors.js";
export { connect } from "./connect.js";
export { load } from "./load.js";
export type {
  Client,
  ConnectOptions,
  Input,
  LoadOptions,
  Message,
  ModelInfo,
  QueryOptions,
  Reply,
  Sampling,
  SessionOptions,
} from "./types.js";
