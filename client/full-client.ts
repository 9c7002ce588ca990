import type { BatchTask, Task, TaskInput, TaskOptions, TaskResult } from "./task-types.js";
import type { ChatInput, Client, EmbedOptions, QueryOptions, Reply } from "./types.js";

/** What `connect` and `load` resolve with. It is kept apart from `Client`, which programs may implement themselves. */
export interface FullClient extends Client {
  query(input: ChatInput, options?: QueryOptions): Promise<Reply>;
  stream(input: ChatInput, options?: QueryOptions): AsyncGenerator<string, Reply, undefined>;
  embed(text: string, options?: EmbedOptions): Promise<Float32Array>;
  /** Takes any number of texts, and gives their vectors in the same order. */
  embed(texts: readonly string[], options?: EmbedOptions): Promise<Float32Array[]>;
  run<T extends Task>(task: T, input: TaskInput<T>, options?: TaskOptions<T>): Promise<TaskResult<T>>;
  /** Takes any number of inputs, and gives their results in the same order. */
  run<T extends BatchTask>(
    task: T,
    inputs: readonly TaskInput<T>[],
    options?: TaskOptions<T>,
  ): Promise<TaskResult<T>[]>;
}
