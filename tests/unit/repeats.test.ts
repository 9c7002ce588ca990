import { expect, it, vi } from "vitest";
import { RepeatDrafter } from "../../gateway/engine/drafts/repeats.js";
import { Prompt, Tokens } from "../../gateway/engine/tokens.js";

it("searches a text for a repeat once for each new token", () => {
  const tokens = new Tokens(new Prompt([...Array(1000).keys(), 10, 11, 12, 13]));
  const drafter = new RepeatDrafter(tokens);
  expect(drafter.propose([], 4)).toEqual([]);
  tokens.reply.push(14);
  expect(drafter.propose([], 4)).toEqual([15, 16, 17]);

  const reads = vi.spyOn(tokens, "get");
  expect(drafter.propose([], 4)).toEqual([15, 16, 17]);
  expect(reads.mock.calls.length).toBeLessThan(20);
});
