export interface Message {
  readonly role: "system" | "user" | "assistant";
  readonly content: string;
}

/** A string is continued as it stands. Messages go through the model's chat template, and are answered. */
export type Input = string | readonly Message[];

/** The bytes of a PNG, JPEG, WebP or GIF file, a data URL, or an http URL on a host that the gateway allows. */
export type Picture = Uint8Array | string;

export type ContentPart =
  { readonly type: "text"; readonly text: string } | { readonly type: "image"; readonly image: Picture };

/** A message that may have pictures. */
export interface PartsMessage {
  readonly role: Message["role"];
  readonly content: readonly ContentPart[];
}

/** An `Input` whose messages may have pictures. */
export type ChatInput = string | readonly (Message | PartsMessage)[];

export interface Sampling {
  /** From 0, which is greedy, to 2. Default: 1, unless the gateway samples as the model recommends. */
  readonly temperature?: number;
  readonly topP?: number;
  readonly topK?: number;
  readonly minP?: number;
  readonly repetitionPenalty?: number;
}

export interface QueryOptions extends Sampling {
  /** A served model's name or alias. Default: the session's, or else the client's. */
  readonly model?: string;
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

export interface ModelInfo {
  readonly name: string;
  readonly aliases: readonly string[];
  /** A `swapped` model can be called, and the call waits while it returns to memory. */
  readonly state: "waiting" | "loading" | "ready" | "recovering" | "swapped" | "failed" | "unloading";
  /** `completion`, `vision`, `embedding`, or a `Task`. Unknown until the gateway has opened the model. */
  readonly capabilities?: readonly string[];
  /** Tokens of prompt plus reply. Unknown until the gateway has opened the model. */
  readonly contextTokens?: number;
  /** What the model's generation_config.json recommends, ready to pass as options. */
  readonly recommendedSampling: Sampling;
}

export interface CallOptions {
  /** A served model's name or alias. Default: the client's, or else the gateway's first that can do this. */
  readonly model?: string;
  /** Stops the work. The call then throws the signal's reason. */
  readonly signal?: AbortSignal;
}

export interface EmbedOptions extends CallOptions {
  /** Keeps only the first so many values, and normalises them again. */
  readonly dimensions?: number;
  /** Cuts a text that is too long for the model, which is otherwise an error. */
  readonly truncate?: boolean;
  /** One of the model's own prompts, such as `query`, to put before each text. */
  readonly promptName?: string;
}

export interface SessionOptions {
  /** The model for those of the session's calls that name none. */
  readonly model?: string;
}

/** The calls that generate text. */
export interface Client {
  /** The name of the model that continues text for calls that name none or, if none does, of the default one. */
  readonly model: string;
  /** What that model's generation_config.json recommends, ready to pass as options. */
  readonly recommendedSampling: Sampling;
  /** The models that are served now, the gateway's default first. */
  listModels(): Promise<ModelInfo[]>;
  query(input: Input, options?: QueryOptions): Promise<Reply>;
  /** Yields the reply's text in pieces, and returns what `query` would. Leaving the loop stops the work. */
  stream(input: Input, options?: QueryOptions): AsyncGenerator<string, Reply, undefined>;
  /** Resolves with the id, which is random unless given. Rejects an id that is in use. */
  createSession(id?: string, options?: SessionOptions): Promise<string>;
  /** Also ends the session's call in progress. Rejects an unknown id. */
  destroySession(id: string): Promise<void>;
  /** Ends every call and frees everything that this client holds. A gateway that it connected to goes on running. */
  terminate(): Promise<void>;
}

export interface ConnectOptions {
  readonly apiKey?: string;
  /** The model for calls that name none. Default: for each call, the gateway's first that can do it. */
  readonly model?: string;
  /** Stops connecting. */
  readonly signal?: AbortSignal;
}

export interface LoadOptions {
  /** Default: auto, which keeps a quantised file's numbers and rounds any other to int8. */
  readonly quant?: "auto" | "mixed" | "none" | "int8" | "int4";
  /** How a CPU holds KV. Default: auto. */
  readonly kvType?: "auto" | "int8" | "float16";
  /** Default: auto. */
  readonly device?: "auto" | "cpu" | "webgpu" | "cuda" | `cuda:${number}`;
  /** Default: every core. */
  readonly threads?: number;
  /** Tokens of prompt plus reply. Default: as much of the model's own as fits in memory. */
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
