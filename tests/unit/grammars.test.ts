// The processes that hold grammars. They can only run built code, so this uses the build.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, it, vi } from "vitest";
import { GrammarPool } from "../../dist/gateway/text/grammar/grammar-pool.js";
import { Grammars } from "../../dist/gateway/text/grammar/grammars.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { childrenOf } from "../support/children.js";
import { FULL, tiny } from "../support/fixtures.js";
import { shapeOf } from "../support/grammar.js";

const tokenizer = new Tokenizer(readFileSync(join(tiny("qwen3"), "tokenizer.json"), "utf8"));
const endTokens = [tokenizer.idOf("<|im_end|>")];
/** JavaScript's engine, to which the backreference leaves this pattern, would take years to refuse the constant. */
const SLOW = { const: `${"a".repeat(60)}!`, pattern: "^(a+)+\\1$" };
/** Each backreference doubles what the pattern unfolds into. */
const HUGE = { pattern: `^(a)${Array.from({ length: 40 }, (_, index) => `(\\${index + 1}\\${index + 1})`).join("")}` };
let pool, grammars;

function start(processes) {
  pool = new GrammarPool(processes);
  grammars = new Grammars({ tokenizer, vocabulary: tokenizer.size }, pool);
}
afterEach(() => grammars.close());

function open(schema, model = grammars) {
  const client = new AbortController();
  const request = { state: "waiting", leave: () => client.abort(new Error("left")) };
  request.grammar = model.open({ answer: shapeOf(schema), endTokens }, "response_format", client.signal);
  request.grammar.then(
    () => Object.assign(request, { state: "open" }),
    (error) => Object.assign(request, { state: error.message }),
  );
  return request;
}

const allowed = (mask) =>
  Array.from({ length: tokenizer.size }, (_, id) => id).filter((id) => (mask[id >> 3] >> (id & 7)) & 1);

it("makes a grammar wait for a process, in turn, until its client leaves", async () => {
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

it("keeps one limit for all models, and gives each its own tokens for the same schema", async () => {
  start(1);
  // Its vocabulary is padded, so that its masks are longer.
  const other = new Grammars({ tokenizer, vocabulary: tokenizer.size + 64 }, pool);
  const [first, second] = [open({ const: 1 }), open({ const: 1 }, other)];
  const firstMask = (await first.grammar).first;
  expect(second.state).toBe("waiting");
  first.leave();
  const secondMask = (await second.grammar).first;
  expect([allowed(secondMask), secondMask.length]).toEqual([[tokenizer.idOf("1")], firstMask.length + 8]);
  await vi.waitFor(() => expect(childrenOf(process.pid, "grammar-worker")).toHaveLength(1), 10_000);

  const [abandoned, third] = [open({ const: 2 }, other), open({ const: 3 })];
  other.close();
  await expect(abandoned.grammar).rejects.toMatchObject({ code: "shutting_down" });
  expect(allowed((await third.grammar).first)).toEqual([tokenizer.idOf("3")]);
});

it.runIf(FULL).each([SLOW, HUGE])(
  "refuses a grammar that passes its time or memory (%#), and goes on",
  async (schema) => {
    start(1);
    const [costly, next] = [open(schema), open({ const: 2 })];
    await expect(costly.grammar).rejects.toMatchObject({ kind: "invalid", param: "response_format" });
    costly.leave();
    expect(allowed((await next.grammar).first)).toEqual([tokenizer.idOf("2")]);
  },
);

it("refuses choices that multiply without end", async () => {
  start(1);
  const level = (depth) => (depth < 40 ? { anyOf: Array(2).fill({ $ref: `#/$defs/${depth + 1}` }) } : {});
  const $defs = Object.fromEntries(Array.from({ length: 41 }, (_, depth) => [depth, level(depth)]));
  await expect(open({ $ref: "#/$defs/0", $defs }).grammar).rejects.toThrow("Make it simpler");
});
