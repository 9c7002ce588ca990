import { expect, it } from "vitest";
import { callGrammar } from "../../gateway/text/tools/format.js";
import { HERMES } from "../../gateway/text/tools/formats/hermes.js";
import { FULL, seeded } from "../support/fixtures.js";
import { CORPUS, compiled, judgeOf, shapeOf, walk } from "../support/grammar.js";

it("has at least 60 schemas", () => {
  expect(CORPUS.length).toBeGreaterThanOrEqual(60);
});

it.each(CORPUS)("writes only valid values of %s", (name, schema) => {
  const judge = judgeOf(schema);
  const random = seeded(11);
  const shape = shapeOf(schema);
  const calls = callGrammar(HERMES, [{ name: "tool", shape }], false);
  const [{ before, after }] = calls.choices;
  const uses = [
    [compiled({ answer: shape }), (text) => text],
    [compiled({ calls }), (text) => text.slice(before.length, -after.length)],
  ];
  for (const [{ start, risk }, valueIn] of uses) {
    const replies = Array.from({ length: FULL ? 100 : /mcp|modelcontext/.test(name) ? 1 : 3 }, () =>
      walk(start, random),
    );
    const finished = replies.filter(({ end }) => end === "stop");
    expect(finished.length).toBeGreaterThan(0);
    expect(finished.flatMap(({ text }) => judge(valueIn(text)) ?? [])).toEqual([]);
    if (!risk) expect(replies.filter(({ end }) => end === "dead end")).toEqual([]);
  }
});
