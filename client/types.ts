export interface Message {
  readonly role: "system" | "user" | "assistant";
  readonly content: string;
}

/** A string is continued as it stands. Messages go through the model's chat template, and are answered. */
export type Input = string | readonly Message[];

export interface Sampling {
  /** From 0, which is greedy, to 2. Default: 1, unless the gateway samples as the model recommends. */
  readonly temperature?: number;
  readonly topP?: number;
  readonly topK?: number;
  readonly minP?: number;
  readonly repetitionPenalty?: number;
}

export interface QueryOptions extends Sampling {
  /** Default: 256 for a string; for messages, until the model ends its reply. */
  readonly maxTokens?: number;
  readonly seed?: number;
  readonly stop?: string | readonly string[];
  /** The input follows everything in this session, and joins it, with the reply, once the reply is complete. */
  readonly session?: string;
  /** Stops the work. The call then throws the signal's reason. */
  readonly signal?: AbortSignal;
}

export interface Reply {
  readonly text: string;
  readonly finishReason: "stop" | "length";
  readonly promptTokens: number;
  /** How many of `promptTokens` were not computed again. */
  readonly cachedTokens: number;
  readonly completionTokens: number;
}

export interface Client {
  /** The model's name. */
  readonly model: string;
  /** What the model's generation_config.json recommends, ready to pass as options. */
  readonly recommendedSampling: Sampling;
  query(input: Input, options?: QueryOptions): Promise<Reply>;
  /** Yields the reply's text in pieces, and returns what `query` would. Leaving the loop stops the work. */
  stream(input: Input, options?: QueryOptions): AsyncGenerator<string, Reply, undefined>;
  /** Resolves with the id, which is random unless given. Rejects an id that is in use. */
  createSession(id?: string): Promise<string>;
  /** Also ends the session's call in progress. Rejects an unknown id. */
  destroySession(id: string): Promise<void>;
  /** Ends every call and frees everything that this client holds. A gateway that it connected to goes on running. */
  terminate(): Promise<void>;
}

export interface ConnectOptions {
  readonly apiKey?: string;
  /** Stops connecting. */
  readonly signal?: AbortSignal;
}

export interface LoadOptions {
  /** Default: int8. */
  readonly quant?: "none" | "int8" | "int4";
  /** Default: auto. */
  readonly device?: "auto" | "cpu" | "webgpu" | "cuda" | `cuda:${number}`;
  /** Default: every core. */
  readonly threads?: number;
  /** Tokens of prompt plus reply. Default: the model's, up to 8192. */
  readonly context?: number;
  /** Default: the one that the `ringlet` command uses. */
  readonly cacheDir?: string;
  /** Sample as the model's generation_config.json says, wherever a call's options do not. */
  readonly modelSampling?: boolean;
  /** Hears of trouble that does not stop loading, such as a wait for the hub. Default: `process.emitWarning`. */
  readonly onNotice?: (message: string) => void;
  /** Hears how much has been fetched and converted, when the cache lacks something. */
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
  /** Stops loading. */
  readonly signal?: AbortSignal;
}
