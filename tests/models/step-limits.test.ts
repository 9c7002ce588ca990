import { expect, it } from "vitest";
import { DEVICES } from "../../shared/devices.js";
import { stepLimitsOf } from "../../shared/step-limits.js";

it("takes each step limit from the device that allows least", () => {
  const wide = { stepLimits: { stepTokens: 2048, logitRows: 16, passRows: 512 } };
  expect(stepLimitsOf([wide, DEVICES.cpu])).toEqual({ stepTokens: 256, logitRows: 16, passRows: 512 });
});
