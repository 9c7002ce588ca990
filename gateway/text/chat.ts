// A conversation, as every dialect hands it to a template.

export interface Call {
  readonly name: string;
  /** JSON, exactly as the model wrote it, so that no number loses digits. */
  readonly arguments: string;
}

export interface ChatMessage {
  readonly role: "system" | "developer" | "user" | "assistant" | "tool";
  /** Each picture is a mark in this text (see `markFor`), so it keeps its place when messages are merged or reordered. */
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

export const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export type Effort = (typeof EFFORTS)[number];

export interface Chat {
  readonly messages: readonly ChatMessage[];
  readonly tools?: readonly Tool[];
  /** Go on from the last message, an assistant's, instead of starting a new turn. */
  readonly continueLast: boolean;
  /** The last message is a whole turn of the assistant's, and no new one starts. */
  readonly isComplete?: boolean;
  /** Absent when the client did not say. */
  readonly thinking?: boolean;
  /** How long to think, for a template that has levels. */
  readonly effort?: Effort;
  readonly variables?: Readonly<Record<string, unknown>>;
  /** Set when there are pictures, to a text that no client knows. */
  readonly pictureMark?: string;
}

/** False for no message, such as the first of an empty chat. */
export function isSystem(message: ChatMessage | undefined): boolean {
  return message?.role === "system" || message?.role === "developer";
}

/** What stands in a content for the request's picture of this index. */
export function markFor(picture: number, pictureMark: string): string {
  return `${pictureMark}${picture}${pictureMark}`;
}

/** A content's texts, with the index of a picture between each two. */
export function piecesOf(content: string, pictureMark: string | undefined): (string | number)[] {
  if (!pictureMark) return [content];
  return content.split(pictureMark).map((piece, index) => (index % 2 === 0 ? piece : Number(piece)));
}

/** The indexes of a chat's pictures, in the order in which they appear. */
export function picturesIn({ messages, pictureMark }: Pick<Chat, "messages" | "pictureMark">): number[] {
  return messages.flatMap(({ content }) => piecesOf(content, pictureMark).filter((piece) => typeof piece === "number"));
}

/** Joins the texts that are there, with a blank line between them. */
export function paragraphs(...texts: (string | null | undefined)[]): string {
  return texts.filter(Boolean).join("\n\n");
}

export function toolNamed(tools: readonly Tool[], name: string): Tool["function"] | undefined {
  return tools.find((tool) => tool.function.name === name)?.function;
}
