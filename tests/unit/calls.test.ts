import { expect, it, vi } from "vitest";
import { ask } from "../../shared/wire/calls.js";

it("makes no call for a caller that has already gone", async () => {
  const start = vi.fn((done) => {
    queueMicrotask(() => done(null, "reply"));
    return { cancel() {} };
  });
  const reason = new Error("gone");
  await expect(ask(start, AbortSignal.abort(reason))).rejects.toBe(reason);
  expect(start).not.toHaveBeenCalled();
  expect(await ask(start, new AbortController().signal)).toBe("reply");
});
