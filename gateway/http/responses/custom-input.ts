// A custom tool's input is the one string in its function's arguments.

import { isObject } from "../../../shared/is-object.js";
import { Reader, type Reading } from "../../text/markers.js";
import { jsonValueOf } from "../../text/tools/json-calls.js";
import { INPUT } from "./tools.js";

const HEX_DIGITS = 4;

/** Arguments of any other form are passed on as they are, for the client to judge. */
export function inputIn(json: string): string {
  const value = jsonValueOf(json);
  return isObject(value) && typeof value[INPUT] === "string" ? value[INPUT] : json;
}

/** Decodes that string while the arguments are written. */
export class InputDecoder {
  private readonly input = new Reader();
  private readonly reading = this.read();
  private decoded = "";

  push(json: string): string {
    this.input.push(json);
    this.reading.next();
    // Half of a surrogate pair waits for the other.
    const text = this.decoded.replace(/[\ud800-\udbff]$/, "");
    this.decoded = this.decoded.slice(text.length);
    return text;
  }

  private *read(): Reading<void> {
    const { input } = this;
    for (const piece of ["{", `"${INPUT}"`, ":", '"']) {
      yield* input.space();
      if (!(yield* input.skip(piece))) return;
    }
    while ((yield* input.until(['"', "\\"], (text) => (this.decoded += text))) === "\\") {
      let sequence = (yield* input.character()) + (yield* input.character());
      if (sequence === "\\u") for (let digit = 0; digit < HEX_DIGITS; digit++) sequence += yield* input.character();
      this.decoded += jsonValueOf(`"${sequence}"`) ?? sequence;
    }
  }
}
