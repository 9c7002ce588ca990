import { expect, it } from "vitest";
import { DEVICES } from "../../shared/devices.js";
import { maxChunkTokens, stepLimitsOf } from "../../shared/step-limits.js";

it("takes each step limit from the device that allows least", () => {
  const wide = { stepLimits: { stepTokens: 2048, logitRows: 16, attentionCells: 2 ** 24 } };
  expect(stepLimitsOf([wide, DEVICES.cpu])).toEqual({ stepTokens: 256, logitRows: 16, attentionCells: 2 ** 19 });
  expect(maxChunkTokens(stepLimitsOf([wide]), 6144)).toBe(2048);
});

it("shortens a chunk as its context grows, down to one token", () => {
  const chunks = [0, 1792, 1793, 20_000, 2 ** 20].map((position) => maxChunkTokens(DEVICES.cpu.stepLimits, position));
  expect(chunks).toEqual([256, 256, 255, 25, 1]);
});
