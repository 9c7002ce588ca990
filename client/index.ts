// The library. Everything exported here is a promise to its users; docs/library.md describes it.
export { type ErrorKind, RingletError } from "../shared/errors.js";
export { connect } from "./connect.js";
export type { FullClient } from "./full-client.js";
export { load } from "./load.js";
export type {
  Answer,
  BatchTask,
  Entity,
  Label,
  MaskCandidate,
  RankedDocument,
  Task,
  TaskInput,
  TaskOptions,
  TaskResult,
} from "./task-types.js";
export type {
  CallOptions,
  ChatInput,
  Client,
  ConnectOptions,
  ContentPart,
  EmbedOptions,
  Input,
  LoadOptions,
  Message,
  ModelInfo,
  PartsMessage,
  Picture,
  QueryOptions,
  Reply,
  Sampling,
  SessionOptions,
} from "./types.js";
