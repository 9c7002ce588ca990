// A completion's choices as a run of parts: each one's echoed prompt, and then what is generated.
import type { Tokenizer } from "../../../shared/text/tokenizer.js";
import type { Scored } from "../../engine/job.js";
import { spellOut } from "../../text/detokenizer.js";
import type { Indexed, ReplyEvent } from "../../text/reply.js";
import type { Usage } from "../generation.js";
import type { TokenAtOffset } from "../logprobs.js";

/** Some of one choice: text, the tokens behind it, and at last why it ended. */
export interface Part {
  readonly index: number;
  text: string;
  readonly tokens: TokenAtOffset[];
  finish: string | null;
}

export interface PartsOptions {
  readonly tokenizer: Tokenizer;
  /** Each prompt as the client sent it. */
  readonly given: readonly (string | readonly number[])[];
  readonly prompts: readonly (readonly number[])[];
  /** For each prompt. */
  readonly choices: number;
  readonly echo: boolean;
  readonly scoring: boolean;
  readonly signal: AbortSignal;
}

/** A prompt that was sent as text is echoed exactly, in the first slice. Its tokens are needed only for their scores. */
async function* echoOf(
  { tokenizer, given, prompts, scoring, signal }: PartsOptions,
  promptIndex: number,
  scores: readonly Scored[],
): AsyncGenerator<Pick<Part, "text" | "tokens">> {
  const ids = prompts[promptIndex];
  const sent = given[promptIndex];
  const text = typeof sent === "string" ? sent : undefined;
  if (text !== undefined && !scoring) return yield { text, tokens: [] };

  // A BOS that the tokenizer added is not in the text.
  const firstSpelling = Buffer.from(tokenizer.bytesOf(ids[0])).toString();
  const added = text !== undefined && tokenizer.isSpecial(ids[0]) && !text.startsWith(firstSpelling);
  let position = added ? 1 : 0;
  if (text !== undefined) yield { text, tokens: added ? [{ id: ids[0], offset: 0 }] : [] };
  let offset = 0;
  for await (const pieces of spellOut(tokenizer, ids.slice(position), signal)) {
    const tokens: TokenAtOffset[] = [];
    for (const piece of scoring ? pieces : []) {
      tokens.push({ ...scores[position - 1], id: ids[position], offset });
      position++;
      offset += piece.length;
    }
    yield { text: text === undefined ? pieces.join("") : "", tokens };
  }
}

export async function* partsOf(
  options: PartsOptions,
  events: AsyncIterable<Indexed<ReplyEvent>>,
  usage: Usage,
): AsyncGenerator<Part> {
  const { prompts, choices, scoring } = options;
  const echoed: number[] = [];
  /** What each choice has not sent yet: tokens whose text is held back, and all of it while its echo is awaited. */
  const held = Array.from(
    { length: prompts.length * choices },
    (_, index): Part => ({ index, text: "", tokens: [], finish: null }),
  );

  async function* echo(promptIndex: number, scores: readonly Scored[]): AsyncGenerator<Part> {
    const indices = Array.from({ length: choices }, (_, choice) => promptIndex * choices + choice);
    let length = 0;
    for await (const slice of echoOf(options, promptIndex, scores)) {
      length += slice.text.length;
      for (const index of indices) yield { ...slice, index, finish: null };
    }
    for (const index of indices) {
      echoed[index] = length;
      yield* release(index);
    }
  }
  function* release(index: number): Generator<Part> {
    const { text, tokens, finish } = held[index];
    if ((options.echo && echoed[index] === undefined) || (text === "" && finish === null)) return;
    held[index] = { index, text: "", tokens: [], finish: null };
    const placed = tokens.map((token) => ({ ...token, offset: token.offset + (echoed[index] ?? 0) }));
    if (text !== "" || placed.length > 0) yield { index, text, tokens: placed, finish: null };
    if (finish) yield { index, text: "", tokens: [], finish };
  }

  if (options.echo && !scoring) for (const promptIndex of prompts.keys()) yield* echo(promptIndex, []);
  for await (const event of events) {
    const part = held[event.index];
    if (event.type === "scores") yield* echo(event.index / choices, event.scores);
    else if (event.type === "text") {
      part.text += event.text;
      if (event.token) part.tokens.push(event.token);
    } else {
      part.finish = event.reason;
      usage.add(event, event.index);
    }
    yield* release(event.index);
  }
}
