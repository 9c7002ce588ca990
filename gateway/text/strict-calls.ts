// Holds the calls of `strict` tools to their schemas in a reply that is otherwise free. A grammar takes over as such a call
// opens. Where it cannot, the call is held back and checked, and written again if it is wrong.
import { RingletError } from "../../shared/errors.js";
import { isObject } from "../../shared/is-object.js";
import type { Constraint } from "../engine/job.js";
import { type Call, type Tool, toolNamed } from "./chat.js";
import type { Grammar } from "./grammar/grammars.js";
import type { Shape } from "./grammar/schema.js";
import { Speller, type Spelling } from "./speller.js";
import type { TextGenerator } from "./text-generator.js";
import { type CallWatcher, wholeCall } from "./tools/call-stream.js";
import { jsonValueOf } from "./tools/json-calls.js";
import type { TurnEvent, TurnParser } from "./turn-parser.js";

/** Breaks a deadlock: a reply keeps its KV while it waits for a grammar's process, whose users may be waiting for KV. */
const MAX_GRAMMAR_WAIT_MS = 15_000;

export function argumentsOf({ name, parameters = { additionalProperties: false } }: Tool["function"]): Shape {
  return { schema: parameters, isArguments: true, param: "tools", owner: `tool '${name}'` };
}

/** Frees what `work` holds once it is done. A request that kept its grammars could come to wait for itself. */
async function briefly<T>(signal: AbortSignal, work: (until: AbortSignal) => Promise<T>): Promise<T> {
  const done = new AbortController();
  try {
    return await work(AbortSignal.any([signal, done.signal]));
  } finally {
    done.abort();
  }
}

/** Undefined if the model is cut off. */
export type CallAgain = (call: Call, until: AbortSignal) => Promise<Call | undefined>;

interface Opened {
  readonly grammar: Promise<Grammar | undefined>;
  readonly ended: AbortController;
  /** Set once the grammar has given its first mask. */
  follow?: (token: number) => Promise<Uint8Array>;
}

/** For one reply. It reads the tokens itself, as the engine draws them, since the reply's reader may lag behind. */
export class StrictCalls implements Constraint, CallWatcher {
  private readonly speller: Speller;
  private readonly read: (text: string) => void;
  /** By the call's serial number. */
  private readonly grammars = new Map<number | undefined, Promise<Grammar | undefined>>();
  private opened: Opened | undefined;

  constructor(
    private readonly generator: TextGenerator,
    private readonly tools: readonly Tool[],
    private readonly parser: TurnParser,
    spelling: Spelling,
    private readonly signal: AbortSignal,
  ) {
    this.speller = new Speller(generator.text.tokenizer, spelling, generator.text.chatEndTokens);
    this.read = parser.watch(this);
  }

  after(token: number): Promise<Uint8Array | undefined> | undefined {
    this.read(this.speller.push(token) ?? "");
    const { opened } = this;
    if (opened?.follow) return opened.follow(token);
    return opened?.grammar.then((grammar) => {
      if (grammar) opened.follow = grammar.follow();
      else this.onClose();
      return grammar?.first;
    });
  }

  onOpen(tool: Tool["function"], serial: number, written: string): void {
    if (!tool.strict) return;
    const ended = new AbortController();
    this.opened = { grammar: this.grammarFor(tool, written, ended), ended };
    this.grammars.set(serial, this.opened.grammar);
  }

  onClose(): void {
    const { opened } = this;
    this.opened = undefined;
    opened?.ended.abort();
  }

  /** Passes the reply on. A strict tool's call that no grammar constrained is held back until it has been checked. */
  async *checked(events: AsyncIterable<TurnEvent>, again: CallAgain): AsyncGenerator<TurnEvent> {
    let unchecked: Tool["function"] | undefined;
    /** Calls that are no JSON. Whether they were cut off is known only at the end. */
    const broken: Call[] = [];
    let cutOff = false;
    async function* writtenAgain(call: Call, signal: AbortSignal): AsyncGenerator<TurnEvent> {
      const mended = await briefly(signal, (until) => again(call, until));
      if (mended) yield* wholeCall(mended);
      else cutOff = true;
    }
    for await (const event of events) {
      if (event.type === "call_start") {
        const tool = toolNamed(this.tools, event.name);
        unchecked = tool?.strict && !(await this.grammars.get(event.serial)) ? tool : undefined;
      }
      if (event.type === "finish") {
        this.onClose();
        for (const call of broken) yield* event.reason === "length" ? wholeCall(call) : writtenAgain(call, this.signal);
        yield cutOff ? { ...event, reason: "length" } : event;
      } else if (!unchecked || !event.type.startsWith("call")) yield event;
      else if (event.type === "call") {
        if (!isObject(jsonValueOf(event.arguments))) broken.push(event);
        else yield* (await this.fits(event.arguments, unchecked)) ? wholeCall(event) : writtenAgain(event, this.signal);
      }
    }
  }

  /** Undefined if what is written is wrong already, if the schema cannot be followed, or if it may lead to a dead end. */
  private async grammarFor(
    tool: Tool["function"],
    written: string,
    ended: AbortController,
  ): Promise<Grammar | undefined> {
    const { text, prompts, grammars } = this.generator;
    const openCall = { shape: argumentsOf(tool), syntax: prompts.template.toolFormat.argumentSyntax, written };
    const rules = { openCall, markers: this.parser.markers, endTokens: text.chatEndTokens };
    const timer = setTimeout(() => ended.abort(), MAX_GRAMMAR_WAIT_MS);
    try {
      const grammar = await grammars.open(rules, "tools", AbortSignal.any([this.signal, ended.signal]));
      return grammar.risk || ended.signal.aborted ? undefined : grammar;
    } catch {
      return undefined;
    } finally {
      clearTimeout(timer);
    }
  }

  /** True also if the schema cannot be followed, which is no reason to fail a reply that is under way. */
  private fits(json: string, tool: Tool["function"]): Promise<boolean> {
    const { text, grammars } = this.generator;
    return briefly(this.signal, async (until) => {
      try {
        const grammar = await grammars.open(
          { answer: argumentsOf(tool), endTokens: text.chatEndTokens },
          "tools",
          until,
        );
        return await grammar.isAnswer(json);
      } catch (error) {
        if (error instanceof RingletError && error.code === "invalid_json_schema") return true;
        throw error;
      }
    });
  }
}
