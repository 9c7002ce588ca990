// A JSON reply that may be too large to build, or to turn into one string, at once.
import type { FastifyReply } from "fastify";
import { Output } from "./output.js";

const CONTENT_TYPE = "application/json; charset=utf-8";
const PART_CHARACTERS = 131_072;
const ITEMS_AT_ONCE = 64;

/** A list whose entries are made only as they are written. */
export class LazyList<Item> {
  constructor(
    private readonly items: readonly Item[],
    private readonly describe: (item: Item) => unknown = (item) => item,
  ) {}

  toJSON(): unknown[] {
    return this.items.map(this.describe);
  }

  *fragments(): Generator<string> {
    yield "[";
    for (let start = 0; start < this.items.length; start += ITEMS_AT_ONCE) {
      const entries = this.items.slice(start, start + ITEMS_AT_ONCE).map(this.describe);
      yield (start > 0 ? "," : "") + JSON.stringify(entries).slice(1, -1);
    }
    yield "]";
  }
}

/** Valid JSON that is sent as the model wrote it, so that no number loses digits. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** Together, the fragments are the value's JSON, on one line. */
function* fragmentsOf(value: unknown): Generator<string> {
  if (value instanceof LazyList) yield* value.fragments();
  else if (value instanceof RawJson) yield value.text.replace(/[\r\n]/g, " ");
  else if (typeof value !== "object" || value === null || "toJSON" in value) yield JSON.stringify(value);
  else {
    const isList = Array.isArray(value);
    const members = Object.entries(value).filter(([, member]) => member !== undefined);
    yield isList ? "[" : "{";
    for (const [index, [key, member]] of members.entries()) {
      yield (index > 0 ? "," : "") + (isList ? "" : `${JSON.stringify(key)}:`);
      yield* fragmentsOf(member);
    }
    yield isList ? "]" : "}";
  }
}

export function jsonOf(value: object): string {
  return [...fragmentsOf(value)].join("");
}

/** A short reply is sent whole, with its length, and a long one in parts. */
export async function sendJson(reply: FastifyReply, value: object): Promise<void> {
  let output: Output | undefined;
  let part = "";
  for (const fragment of fragmentsOf(value)) {
    part += fragment;
    if (part.length < PART_CHARACTERS) continue;
    output ??= new Output(reply, { "content-type": CONTENT_TYPE });
    if (!(await output.write(part))) return;
    part = "";
  }
  if (output) output.raw.end(part);
  else await reply.type(CONTENT_TYPE).send(part);
}
