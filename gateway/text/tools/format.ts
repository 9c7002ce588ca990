// What the rest of the gateway needs to know about the way that a family of templates writes tool calls.
import type { Call, Tool } from "../chat.js";
import type { ArgumentSyntax } from "../grammar/argument-syntax.js";
import type { GrammarSpec } from "../grammar/compile.js";
import type { Shape } from "../grammar/schema.js";
import type { Reader, Reading } from "../markers.js";

/** What a format is recognised by. */
export interface Evidence {
  /** Whether the template's source has this text. */
  has(text: string): boolean;
  /** Whether the tokenizer has this marker as one token. */
  hasToken(marker: string): boolean;
  /** The template mentions both the offered tools and earlier calls. */
  readonly knowsTools: boolean;
}

/** A call in the conversation's history. */
export interface EarlierCall {
  readonly id: string;
  readonly name: string;
  /** How many calls come before it in its turn. */
  readonly position: number;
  /** How many calls come before it in the conversation. */
  readonly serial: number;
}

/** What stands round the JSON arguments of forced calls. */
export interface ForcedCalls {
  /** Before the first call. */
  readonly opening?: string;
  before(name: string): string;
  readonly after: string;
  /** Absent when a reply can hold only one call. */
  readonly separator?: string;
  /** After the last call. */
  readonly closing?: string;
}

/** What a format tells of a call while it reads it. A call that it tells nothing of is passed on when it is whole. */
export interface CallProgress {
  /** The arguments of a call to this tool come next. */
  open(name: string): void;
  /** The pieces add up to the arguments' JSON. */
  write(json: string): void;
  close(): void;
}

export interface ToolFormat {
  isUsedBy(evidence: Evidence): boolean;

  /** Begins a call, or a list of them. */
  readonly start: string;
  /** Begins each call after `start`, and is left for `read`. It is a call even if the model left `start` out. */
  readonly innerStart?: string;
  readonly end?: string;
  /** JSON at the very start of a reply is a call, with no `start` before it. */
  readonly bare?: boolean;
  /** This text at the very start of a reply begins a call too. It is left for `read`. */
  readonly bareStart?: string;
  /** Begins a call even in a thought, which the model may not have closed. */
  readonly startInThought?: string;
  /** The markup that a tokenizer may have as special tokens. */
  readonly markers: readonly string[];
  /** The markers that stay in a call which is shown as text, because it could not be read without them. */
  readonly shownMarkers?: readonly string[];
  /** Rewords a call that is shown as text, before its markers are taken out. */
  asText?(call: string): string;
  /** Where a marker is a special token, ordinary tokens that spell it are text. That goes for the reasoning's too. */
  readonly tokensOnly?: boolean;
  /** Tokens that end a reply, whether or not the model's config lists them. */
  readonly endTokens?: readonly string[];
  /** Reads what follows `start`. Undefined if that does not parse. */
  read(input: Reader, progress: CallProgress, tools: readonly Tool[]): Reading<readonly Call[] | undefined>;
  /** How the model writes arguments, if not as JSON. */
  readonly argumentSyntax?: ArgumentSyntax;
  readonly forced: ForcedCalls;

  /** The id that the template is given for a call and its result. Default: the client's. */
  idFor?(call: EarlierCall): string;
  /** More variables, for a template that does not read `tools`. */
  variables?(tools: readonly Tool[]): Record<string, unknown>;
  /** Where the text beside a turn's calls goes. Default: before the calls, if the template would lose it. */
  readonly textBesideCalls?: "inOwnTurn" | "alwaysBefore";
  /** How that text is put before calls. Default: with a line break, before the last `start` ahead of the first name. */
  readonly preamble?: { readonly anchor: string; write(text: string): string };
}

export function callGrammar(
  format: ToolFormat,
  tools: readonly { name: string; shape: Shape }[],
  parallel: boolean,
): GrammarSpec {
  const { opening, before, after, separator, closing } = format.forced;
  const choices = tools.map(({ name, shape }) => ({ before: before(name), shape, after }));
  return { opening, choices, separator: parallel ? separator : undefined, closing };
}
