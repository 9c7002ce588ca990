// Passes a call on while the model is writing it.
import { type Call, type Tool, toolNamed } from "../chat.js";
import type { Reader } from "../markers.js";
import type { CallProgress } from "./format.js";

/** Each call is a start, the deltas of its arguments, and then the whole. No other call and no content comes in between. */
export type CallEvent =
  /** `serial` counts the reply's opened calls, and is absent for one that was held until it was whole. */
  | { readonly type: "call_start"; readonly name: string; readonly serial?: number }
  | { readonly type: "call_delta"; readonly text: string }
  /** The arguments of a call that was streamed may be cut off, or be no JSON. */
  | ({ readonly type: "call" } & Call);

export function wholeCall({ name, arguments: json }: Call): CallEvent[] {
  return [
    { type: "call_start", name },
    { type: "call_delta", text: json },
    { type: "call", name, arguments: json },
  ];
}

/** Hears when the arguments of a call to a known tool begin and end. */
export interface CallWatcher {
  /** `written` is what the model has written of them already. */
  onOpen(tool: Tool["function"], serial: number, written: string): void;
  onClose(): void;
}

/** What is left of a call's wrapping after its arguments. */
const WRAPPING = /^[\s}\],]+/;

export class CallStream implements CallProgress {
  private current: { readonly name: string; readonly serial: number; json: string } | undefined;
  private opened = 0;
  private streamed: Call[] = [];
  private text = "";

  /** Without `emit`, nothing is passed on. */
  constructor(
    private readonly input: Reader,
    private readonly tools: readonly Tool[],
    private readonly emit?: (event: CallEvent) => void,
    private readonly watcher?: CallWatcher,
  ) {}

  open(name: string): void {
    this.close();
    const tool = toolNamed(this.tools, name);
    if (!tool) return;
    this.current = { name, serial: this.opened++, json: "" };
    this.watcher?.onOpen(tool, this.current.serial, this.input.ahead);
  }

  write(json: string): void {
    const { current, emit } = this;
    if (!current || !emit || json === "") return;
    if (current.json === "") emit({ type: "call_start", name: current.name, serial: current.serial });
    current.json += json;
    emit({ type: "call_delta", text: json });
  }

  close(): void {
    const { current } = this;
    if (!current) return;
    this.current = undefined;
    this.watcher?.onClose();
    if (current.json === "") return;
    const call = { name: current.name, arguments: current.json };
    this.streamed.push(call);
    this.text = "";
    this.emit?.({ type: "call", ...call });
  }

  /** Takes the text that the format consumes. */
  note(text: string): void {
    this.text += text;
  }

  /** Ends one of the format's readings. Returns the calls that it passed on, and the text that came after them. */
  takeReading(): { streamed: readonly Call[]; text: string } {
    this.close();
    const { streamed, text } = this;
    this.streamed = [];
    this.text = "";
    return { streamed, text: streamed.length > 0 ? text.replace(WRAPPING, "") : text };
  }
}
