import { PassThrough } from "node:stream";
import { expect, it } from "vitest";
import { MessageInput } from "../../cli/message-input.js";

function terminal(replying = false) {
  const keys = new PassThrough();
  return { keys, input: new MessageInput(keys, new PassThrough().resume(), () => replying) };
}

it.each([
  ["one\r", "one"],
  ["one\rtwo\r\rthree\r", "one\ntwo\n\nthree"],
  ["one\\\rtwo\r", "one\ntwo"],
  ["dropped\r\u0003kept\r", "kept"],
])("reads %j as one message", async (typed, message) => {
  const { keys, input } = terminal(true);
  keys.write(typed);
  expect(await input.next()).toBe(message);
});

it.each(["\u0003", "\u0004"])("ends on %j when no reply is running", async (key) => {
  const { keys, input } = terminal();
  keys.write(key);
  expect(await input.next()).toBeUndefined();
});
