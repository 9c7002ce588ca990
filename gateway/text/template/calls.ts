// Earlier calls, in the shape that a template needs them.
import { randomInt } from "node:crypto";
import { isObject } from "../../../shared/is-object.js";
import type { ToolFormat } from "../tools/format.js";
import { JSON_STRING, jsonValueOf } from "../tools/json-calls.js";
import type { Jinja } from "./jinja.js";
import type { Turn } from "./repairs.js";

/** Most templates want both false. DeepSeek's want `argumentsAsText`, and R1's `nullContent` too. */
export interface CallShape {
  readonly argumentsAsText: boolean;
  /** A turn with calls and no text has null for its content. */
  readonly nullContent: boolean;
}

const SHAPES: readonly CallShape[] = [false, true].flatMap((nullContent) =>
  [false, true].map((argumentsAsText) => ({ argumentsAsText, nullContent })),
);

/** The first shape in which the template shows a call's arguments. */
export function callShapeOf(template: Jinja, variables: object): CallShape {
  const value = { a: "zq0qz" };
  function shows({ argumentsAsText, nullContent }: CallShape): boolean {
    const called = { name: "f", arguments: argumentsAsText ? JSON.stringify(value) : value };
    const calls = [{ id: "call00000", type: "function", function: called }];
    const messages = [
      { role: "user", content: "Hi" },
      { role: "assistant", content: nullContent ? null : "", tool_calls: calls },
    ];
    return template.writes(value.a, { ...variables, messages });
  }
  return SHAPES.find(shows) ?? SHAPES[0];
}

/** Gives each call, and the result that answers it, the id that the format wants. */
export function withTemplateIds(turns: readonly Turn[], { idFor }: ToolFormat): readonly Turn[] {
  if (!idFor) return turns;
  // A client may use one id for several calls, whose results then come in order.
  let unanswered = new Map<string, string[]>();
  let serial = 0;
  return turns.map((turn) => {
    if (turn.role === "tool") {
      const { callId: id = "", name = "tool" } = turn;
      return { ...turn, callId: unanswered.get(id)?.shift() ?? idFor({ id, name, position: 0, serial }) };
    }
    if (!turn.calls) return turn;
    unanswered = new Map();
    const calls = turn.calls.map((call, position) => {
      const id = idFor({ ...call, position, serial: serial++ });
      if (!unanswered.get(call.id)?.push(id)) unanswered.set(call.id, [id]);
      return { ...call, id };
    });
    return { ...turn, calls };
  });
}

const STRING_OR_NUMBER = new RegExp(`${JSON_STRING.source}|-?\\d[\\d.eE+-]*`, "gs");
const INDEX_DIGITS = 7;

/**
 * Templates take arguments as an object, and write it out themselves. A number that JavaScript would respell, such as
 * 2.0, goes through the template as a stand-in. That is a number too, since some formats mark or quote strings.
 */
export class ExactNumbers {
  private readonly spellings: string[] = [];
  /** With an index after it, it is still a safe integer. */
  private readonly prefix = String(randomInt(100_000_000, 900_000_000));

  /** Text that is no JSON object stays text. */
  parse(json: string): unknown {
    if (!isObject(jsonValueOf(json))) return json || {};
    const survives = (token: string): boolean => token.startsWith('"') || String(Number(token)) === token;
    const standIn = (token: string): string =>
      this.prefix + String(this.spellings.push(token) - 1).padStart(INDEX_DIGITS, "0");
    return JSON.parse(json.replace(STRING_OR_NUMBER, (token) => (survives(token) ? token : standIn(token))));
  }

  restore(rendered: string): string {
    if (this.spellings.length === 0) return rendered;
    const standIns = new RegExp(`${this.prefix}(\\d{${INDEX_DIGITS}})`, "g");
    return rendered.replace(standIns, (whole, index) => this.spellings[Number(index)] ?? whole);
  }
}
