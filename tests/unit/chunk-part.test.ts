import { expect, it } from "vitest";
import { logitTokensOf } from "../../node/backends/chunk-part.js";

it("runs a chunk's last tokens again at their own rope positions, and asks for whole rows", () => {
  const chunk = {
    position: 20,
    tokens: 3,
    pages: [4, 7],
    adapter: "0123456789abcdef",
    coordinates: [9, 10, 11, 12, 12, 12, 13, 13, 13],
    hidden: Float32Array.of(1, 2, 3, 4, 5, 6),
    logitRows: 2,
    shortlist: { temperature: 1, alone: true },
  };
  expect(logitTokensOf(chunk)).toEqual({
    position: 21,
    tokens: 2,
    pages: [4, 7],
    adapter: "0123456789abcdef",
    coordinates: [12, 12, 12, 13, 13, 13],
    hidden: Float32Array.of(3, 4, 5, 6),
    logitRows: 2,
  });
});
