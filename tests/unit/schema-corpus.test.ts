// Schemas as real libraries and MCP servers emit them, recorded by the scripts in tests/reference/.
import { expect, it } from "vitest";
import { callGrammar, HERMES } from "../../gateway/text/tools/formats.js";
import { FULL, fixture, readJson, seeded } from "../support/fixtures.js";
import { compiled, judgeOf, shapeOf, walk } from "../support/grammar.js";

const corpus = ["python", "javascript"]
  .flatMap((language) => readJson(fixture("schemas", `${language}.json`)))
  .flatMap((source) => Object.entries(source.schemas).map(([name, schema]) => [`${source.package} ${name}`, schema]));

it("has at least 60 schemas", () => {
  expect(corpus.length).toBeGreaterThanOrEqual(60);
});

it.each(corpus)("writes only valid values of %s", (name, schema) => {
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
