// The threads that hold grammars. A worker can only run built code, so this uses the build.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, it } from "vitest";
import { Grammars } from "../../dist/gateway/text/grammar/grammars.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { tiny } from "../support/fixtures.js";
import { shapeOf } from "../support/grammar.js";

const tokenizer = new Tokenizer(readFileSync(join(tiny("qwen3"), "tokenizer.json"), "utf8"));
const endTokens = [tokenizer.idOf("<|im_end|>")];
/** Its first mask needs more states than there is time or memory for. */
const SLOW = { type: "string", pattern: "^((((a?){200}){200}){200}){200}b$" };
let grammars;

function start(threads) {
  grammars = new Grammars({ tokenizer, vocabulary: tokenizer.size }, threads);
}
afterEach(() => grammars.close());

function open(schema) {
  const client = new AbortController();
  const request = { state: "waiting", leave: () => client.abort(new Error("left")) };
  request.grammar = grammars.open({ answer: shapeOf(schema), endTokens }, "response_format", client.signal);
  request.grammar.then(
    () => Object.assign(request, { state: "open" }),
    (error) => Object.assign(request, { state: error.message }),
  );
  return request;
}

const allowed = (mask) =>
  Array.from({ length: tokenizer.size }, (_, id) => id).filter((id) => (mask[id >> 3] >> (id & 7)) & 1);

it("makes a grammar wait for a thread, in turn, until its client leaves", async () => {
  start(1);
  const [first, same] = [open({ const: 1 }), open({ const: 1 })];
  const [leaving, second, late] = [open({ const: 2 }), open({ const: 3 }), open({ const: 1 })];
  const follow = (await same.grammar).follow();
  expect(allowed(await follow(tokenizer.idOf("1")))).toEqual(endTokens);
  leaving.leave();
  first.leave();
  await expect(leaving.grammar).rejects.toThrow("left");
  expect([first.state, second.state, late.state]).toEqual(["open", "waiting", "waiting"]);

  same.leave();
  expect(allowed((await second.grammar).first)).toEqual([tokenizer.idOf("3")]);
  expect(late.state).toBe("waiting");
  second.leave();
  expect(allowed((await late.grammar).first)).toEqual([tokenizer.idOf("1")]);
});

it("serves others beside a slow grammar, and stops that one when its client leaves", async () => {
  start(2);
  const [slow, quick, third] = [open(SLOW), open({ const: 1 }), open({ const: 2 })];
  await quick.grammar;
  expect([slow.state, third.state]).toEqual(["waiting", "waiting"]);
  slow.leave();
  expect(allowed((await third.grammar).first)).toEqual([tokenizer.idOf("2")]);
  expect(slow.state).toBe("left");
});
