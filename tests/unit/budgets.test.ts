import fc from "fast-check";
import { expect, it } from "vitest";
import { z } from "zod";
import { LazyList, sendJson } from "../../gateway/http/json-reply.js";
import { list } from "../../gateway/http/lists.js";
import { MemoryBudget } from "../../gateway/text/memory-budget.js";
import { sizeReplies } from "../../gateway/text/reply-size.js";
import { MIB } from "../../shared/format.js";

it("counts a list before its elements, and checks none after a bad one", () => {
  const seen = new Set();
  const evens = list(
    z.number().refine((value) => seen.add(value) && value % 2 === 0),
    { max: 4 },
  );
  expect(evens.safeParse([1, 3, 5, 7, 9]).error.issues).toMatchObject([{ code: "too_big", maximum: 4 }]);
  expect([...seen]).toEqual([]);
  expect(evens.safeParse([2, 3, 5, 7]).error.issues).toMatchObject([{ path: [1] }]);
  expect([...seen]).toEqual([2, 3]);
});

it("turns large requests away while others hold the memory, and never an ordinary one", () => {
  const budget = new MemoryBudget();
  const first = new AbortController();
  const open = (until = new AbortController()) => budget.open(until.signal);
  open(first).take(288 * MIB);
  for (const _ of [1, 2, 3]) open().take(288 * MIB);
  const late = open();
  expect(late.roomBytes).toBe(32 * MIB);
  late.take(32 * MIB);
  expect(() => late.take(1)).toThrow(expect.objectContaining({ kind: "unavailable", code: "overloaded" }));
  first.abort();
  late.take(256 * MIB);
  expect(() => late.take(1)).toThrow(/1.0 GiB/);
});

it("sizes a reply by what the context has room for, and fits one that has no limit", () => {
  const shape = { prompts: [Array(1000).fill(1)], choices: 1, topLogprobs: 20 };
  expect(sizeReplies({ ...shape, maxTokens: 1e9 }, 131_072)).toEqual({ maxTokens: 1e9, bytes: 130_072 * 1600 });
  expect(sizeReplies({ ...shape, choices: 128, maxTokens: Infinity }, 131_072).maxTokens).toBe(1310);
  expect(sizeReplies({ ...shape, maxTokens: Infinity }, 131_072, 32 * MIB).maxTokens).toBe(20_971);
  expect(() => sizeReplies({ ...shape, choices: 128, maxTokens: 311, echo: true }, 131_072)).toThrow(/167808 tokens/);
});

it("writes what JSON.stringify would", async () => {
  const lazy = fc
    .array(fc.jsonValue({ maxDepth: 1 }), { maxLength: 200, size: "max" })
    .map((items) => new LazyList(items));
  const reply = fc.record({
    lazy,
    absent: fc.constant(undefined),
    rest: fc.array(fc.oneof(lazy, fc.jsonValue()), { maxLength: 3 }),
  });
  for (const value of fc.sample(reply, 50)) {
    let sent;
    await sendJson({ type: () => ({ send: (text) => (sent = text) }) }, value);
    expect(sent).toBe(JSON.stringify(value));
  }
});
