import fc from "fast-check";
import { expect, it } from "vitest";
import { compileStops, StopWords } from "../../gateway/text/stop-words.js";

const text = (maxLength) => fc.string({ unit: fc.constantFrom("a", "b", "\n", "🦊", "🦁"), maxLength });

/** The earliest match to end; of those that end together, the longest. */
function expectedCut(whole, stops) {
  for (let end = 1; end <= whole.length; end++) {
    const lengths = stops.filter((stop) => stop && whole.slice(0, end).endsWith(stop)).map((stop) => stop.length);
    if (lengths.length > 0) return { text: whole.slice(0, end - Math.max(...lengths)), stopped: true };
  }
  return { text: whole, stopped: false };
}

it("cuts at the same place however the text is split, holding back only what could start a stop", () => {
  fc.assert(
    fc.property(fc.array(text(3), { maxLength: 12 }), fc.array(text(4), { maxLength: 4 }), (pieces, stops) => {
      const matcher = new StopWords(compileStops(stops));
      let fed = "";
      let shown = "";
      for (const piece of pieces) {
        fed += piece;
        shown += matcher.push(piece);
        expect(shown.isWellFormed()).toBe(true);
        if (matcher.stopped) break;
        const earliest = [...Array(fed.length).keys()].find((at) =>
          stops.some((stop) => stop.startsWith(fed.slice(at))),
        );
        expect(shown).toBe(fed.slice(0, earliest));
      }
      expect({ text: shown + matcher.flush(), stopped: matcher.stopped }).toEqual(expectedCut(pieces.join(""), stops));
    }),
    { numRuns: 3000 },
  );
});

it("matches a hidden token's spelling, also as part of a longer stop", () => {
  const matcher = new StopWords(compileStops(["\n<|end|>!"]));
  expect([matcher.push("hi\n"), matcher.push("<|end|>", true), matcher.push("! more"), matcher.stopped]).toEqual([
    "hi",
    "",
    "",
    true,
  ]);
});

it("does not let a hidden token smuggle a stop string into the text", () => {
  const matcher = new StopWords(compileStops(["ab"]));
  expect([matcher.push("xa"), matcher.push("<|pad|>", true), matcher.push("b"), matcher.stopped]).toEqual([
    "x",
    "",
    "",
    true,
  ]);
});
