import { messageOf, RingletError } from "../../../shared/errors.js";
import type { Constraint } from "../../engine/sequence.js";
import { THINK_END } from "../reasoning.js";
import type { TextModel } from "../text-model.js";
import type { GrammarThread } from "./grammars.js";

/** After these bytes UTF-8 allows only part of the usual range. The engine allows all of it. */
const SECOND_BYTES = new Map([
  [0xe0, [0xa0, 0xbf]],
  [0xed, [0x80, 0x9f]],
  [0xf0, [0x90, 0xbf]],
  [0xf4, [0x80, 0x8f]],
]);

function forbid(mask: Uint8Array, id: number): void {
  mask[id >> 3] &= ~(1 << (id & 7));
}

function keepUtf8Valid(mask: Uint8Array, tokenizer: TextModel["tokenizer"], last: number): Uint8Array {
  const range = SECOND_BYTES.get(tokenizer.bytesOf(last).at(-1) ?? 0);
  for (let id = 0; range && id < tokenizer.size; id++) {
    const next = (mask[id >> 3] >> (id & 7)) & 1 ? tokenizer.bytesOf(id)[0] : range[0];
    if (next < range[0] || next > range[1]) forbid(mask, id);
  }
  return mask;
}

let nextReply = 0;

/** One reply's walk through a grammar. A reply that begins by thinking is free until it stops, but cannot end. */
export async function constrain(
  thread: GrammarThread,
  model: TextModel,
  thinking: boolean,
  until: AbortSignal,
): Promise<Constraint> {
  const reply = nextReply++;
  const advance = (token?: number): Promise<Uint8Array> =>
    thread.call("advance", reply, token).catch((error) => {
      throw new RingletError("invalid", `The schema could not be enforced: ${messageOf(error)}.`, {
        code: "invalid_json_schema",
      });
    });
  until.throwIfAborted();
  until.addEventListener("abort", () => void thread.call("release", reply).catch(() => {}));
  const start = await advance();

  const free = new Uint8Array(start.length).fill(0xff);
  for (const id of model.endTokens) forbid(free, id);
  let thought = thinking ? "" : undefined;
  return {
    first: thinking ? free : start,
    async after(token) {
      if (thought === undefined) return keepUtf8Valid(await advance(token), model.tokenizer, token);
      thought = thought.slice(-THINK_END.length) + Buffer.from(model.tokenizer.bytesOf(token)).toString("latin1");
      if (!thought.includes(THINK_END)) return free;
      thought = undefined;
      return start;
    },
  };
}
