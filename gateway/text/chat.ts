// A conversation, as every dialect hands it to a template.

export interface Call {
  readonly name: string;
  /** JSON, exactly as the model wrote it, so that no number loses digits. */
  readonly arguments: string;
}

export interface ChatMessage {
  readonly role: "system" | "developer" | "user" | "assistant" | "tool";
  readonly content: string;
  readonly name?: string;
  readonly reasoning?: string;
  readonly calls?: readonly (Call & { readonly id: string })[];
  /** The call that a tool message answers. */
  readonly callId?: string;
}

/** As OpenAI's clients write one, which is also how templates expect it. */
export interface Tool {
  readonly type: "function";
  readonly function: {
    readonly name: string;
    readonly description?: string;
    readonly parameters?: Record<string, unknown>;
    readonly strict?: boolean;
  };
}

export interface Chat {
  readonly messages: readonly ChatMessage[];
  readonly tools?: readonly Tool[];
  /** Go on from the last message, an assistant's, instead of starting a new turn. */
  readonly continueLast: boolean;
  /** Absent when the client did not say. */
  readonly thinking?: boolean;
  readonly variables?: Readonly<Record<string, unknown>>;
}
