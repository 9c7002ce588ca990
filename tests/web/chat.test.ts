// The chat box, with replies that the test writes piece by piece.
import { expect, it } from "vitest";
import { focused, like, openPage, PHONE, say, stopClock, texts, useChromium } from "./browser.js";
import { asked, exchange, stubGateway } from "./stub-gateway.js";

useChromium();

const DOWN = { message: "The ring cannot serve: <u>b</u> was lost.", code: "ring_unavailable" };
const NOTICES = ":is(#chat-error, #chat-note)";

const paragraphs = (count) => Array.from({ length: count }, (_, index) => `Line ${index}\n\n`).join("");

it("streams without touching finished blocks, stops on Esc, and goes on from what was said", async () => {
  const { stub, page, reply } = await asked("One");
  reply.say("First.\n\nSec");
  await texts(page, ".markdown p").toEqual(["First.", "Sec"]);
  await page.$eval(".markdown p", (first) => getSelection().selectAllChildren(first));
  reply.say("ond");
  await texts(page, ".markdown p").toEqual(["First.", "Second"]);
  expect(await page.evaluate(() => getSelection().toString())).toBe("First.");
  expect(await page.textContent("#chat-status")).toBe("");

  await say(page, "Two");
  await page.keyboard.press("Escape");
  await expect.poll(() => reply.raw.destroyed).toBe(true);
  await texts(page, ".turn-footer").toEqual([like(/^Stopped · ≈/)]);
  expect(await page.textContent("#chat-status")).toMatch(/^First\.\s+Second\s+Stopped$/);

  await page.dispatchEvent("#prompt", "keydown", { key: "Enter", isComposing: true });
  expect(await page.inputValue("#prompt")).toBe("Two");
  await page.check("#think");
  await page.press("#prompt", "Enter");
  const next = await stub.reply();
  expect(next.body.messages.map(({ content }) => content)).toEqual(["One", "First.\n\nSecond", "Two"]);
  expect(next.body.reasoning_effort).toBe("medium");

  await page.click("#new-chat");
  await expect.poll(() => next.raw.destroyed).toBe(true);
  await texts(page, ":is(.turn, #chat-error, #send)").toEqual(["Send"]);
});

it("samples as the model recommends, and sets no token limit", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url);
  await page.waitForSelector("#think");
  async function settings() {
    const { model, messages, stream, stream_options, ...rest } = await exchange(stub, page, "Hi", "Hello");
    return rest;
  }
  expect(await settings()).toEqual({
    temperature: 0.4,
    top_p: 0.9,
    repetition_penalty: 1.05,
    reasoning_effort: "none",
  });
  stub.card = { quant: "int4", recommended_sampling: { temperature: 0.7, top_k: 20, min_p: 0.05 } };
  await texts(page, "#model-facts").toEqual([like(/^int4/)]);
  expect(await settings()).toEqual({ temperature: 0.7, top_k: 20, min_p: 0.05, reasoning_effort: "none" });
});

it("says when the ring is down, and leaves the pause out of a reply's speed", async () => {
  const { stub, page, reply } = await asked("One", {}, stopClock);
  // The clock stands still until the piece has been read, which the page shows by asking for a frame.
  async function sayAfter(ms, content) {
    await page.clock.runFor(ms);
    const frames = await page.evaluate(() => window.framesAsked);
    reply.say(content);
    await expect.poll(() => page.evaluate(() => window.framesAsked)).toBeGreaterThan(frames);
    await page.clock.runFor(100);
  }
  await page.evaluate(() => {
    const ask = requestAnimationFrame;
    window.framesAsked = 0;
    window.requestAnimationFrame = (draw) => ++window.framesAsked && ask(draw);
  });
  await sayAfter(0, "a");
  await sayAfter(0, "b");
  await texts(page, ".turn-footer").toEqual([like(/^≈ 10.0 tokens\/s/)]);

  Object.assign(stub.view, { state: "recovering", reason: "b was lost" });
  await texts(page, `:is(.turn-footer, ${NOTICES})`).toEqual([
    "Waiting for the ring",
    "The ring cannot serve: b was lost.",
  ]);
  stub.view.state = "ready";
  await texts(page, NOTICES).toEqual([]);
  await sayAfter(3000, "c");
  await sayAfter(0, "d");
  await texts(page, ".turn-footer").toEqual([like(/^≈ 10.0 tokens\/s · ≈ 4 tokens/)]);
});

it("keeps a partial reply until a new one begins, and withdraws an error that is over", async () => {
  const { stub, page, reply } = await asked("One");
  const tryAgain = async () => {
    await page.getByRole("button", { name: "Try again" }).click();
    return stub.reply();
  };
  await page.fill("#prompt", "A draft");
  stub.view.state = "recovering";
  await texts(page, "#state").toEqual(["Recovering"]);
  reply.say("Part");
  reply.fail(DOWN);
  await texts(page, `:is(.markdown, ${NOTICES})`).toEqual(["Part", DOWN.message]);

  const refused = await tryAgain();
  await texts(page, ".markdown").toEqual(["Part"]);
  refused.refuse(503, DOWN);
  await texts(page, `:is(.markdown, ${NOTICES})`).toEqual(["Part", DOWN.message]);
  await texts(page, ".turn-footer span").toEqual([like(/^Interrupted · ≈/)]);
  stub.view.state = "ready";
  await texts(page, "#chat-note").toEqual(["The ring was down, and is ready again."]);
  await texts(page, "#chat-error").toEqual([]);

  const answered = await tryAgain();
  expect(answered.body.messages).toEqual([{ role: "user", content: "One" }]);
  answered.say("Whole");
  answered.end();
  await texts(page, `:is(.markdown, #send, ${NOTICES})`).toEqual(["Whole", "Send"]);

  await page.press("#prompt", "Enter");
  const cut = await stub.reply();
  await page.fill("#prompt", "More");
  stub.reachable = false;
  await texts(page, "#chat-note").toEqual([like(/^The gateway does not answer/)]);
  cut.raw.end(": a stream that ends with no [DONE]\n\n");
  await texts(page, NOTICES).toEqual(["The connection to the gateway failed."]);
  expect(await page.inputValue("#prompt")).toBe("A draft\n\nMore");
  stub.reachable = true;
  await texts(page, NOTICES).toEqual(["The connection to the gateway failed, and is back."]);

  // A ready ring does not cure this one.
  await page.press("#prompt", "Enter");
  (await stub.reply()).refuse(403, { message: "Use --cors-origin." });
  await texts(page, NOTICES).toEqual(["Use --cors-origin."]);
  stub.view.totals.generated_tokens = 7;
  await texts(page, `:is(${NOTICES}, #generated)`).toEqual(["Use --cors-origin.", "7"]);
});

it("takes a double press of Send or Stop as one, and a late Stop as none", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url, {}, stopClock);
  await texts(page, "#state").toEqual(["Ready"]);
  const state = async () => [await page.textContent("#send"), await page.inputValue("#prompt")];
  const doublePresses = [
    () => page.dblclick("#send"),
    () => page.click("#send").then(() => page.click("#send")),
    () => page.press("#send", "Enter").then(() => page.press("#send", "Space")),
  ];
  for (const pressTwice of doublePresses) {
    await page.fill("#prompt", "One");
    await pressTwice();
    expect(await state()).toEqual(["Stop", ""]);
    await stub.reply();
    await page.fill("#prompt", "Draft");
    await pressTwice();
    expect(await state()).toEqual(["Send", "One\n\nDraft"]);
  }

  await say(page, "Two");
  await page.fill("#prompt", "Draft");
  (await stub.reply()).end();
  await expect.poll(state).toEqual(["Send", "Draft"]);
  await page.click("#send");
  expect(await state()).toEqual(["Send", "Draft"]);
  await page.clock.runFor(500);
  await page.click("#send");
  expect(await state()).toEqual(["Stop", ""]);
});

it("follows a reply as the box grows and the window shrinks, unless the reader has scrolled up", async () => {
  const { page, reply } = await asked("One");
  const below = () => page.$eval("#transcript", (it) => Math.round(it.scrollHeight - it.scrollTop - it.clientHeight));
  async function add(count, total) {
    reply.say(paragraphs(count));
    await expect.poll(() => page.locator(".markdown p").count()).toBe(total);
  }
  await add(40, 40);
  await page.fill("#prompt", "line\n".repeat(7));
  await expect.poll(below).toBe(0);
  await page.setViewportSize({ width: 1100, height: 500 });
  await add(5, 45);
  await expect.poll(below).toBe(0);

  await page.$eval("#transcript", (it) => it.scrollTo(0, 100));
  await add(5, 50);
  await page.fill("#prompt", "");
  await add(5, 55);
  expect(await page.$eval("#transcript", (it) => it.scrollTop)).toBe(100);

  await page.$eval("#transcript", (it) => it.scrollTo(0, it.scrollHeight));
  await add(5, 60);
  await expect.poll(below).toBe(0);
});

it.each([
  ["upright", PHONE.viewport],
  ["on its side", { width: 740, height: 320 }],
])("shows the first answer after Go to chat, on a phone %s", async (_, viewport) => {
  const stub = await stubGateway();
  const page = await openPage(stub.url, { ...PHONE, viewport });
  const offScreen = () =>
    page.$$eval("#new-chat, .question, .markdown, #prompt, #send", (all) =>
      all.flatMap((element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2)) ? [] : element.outerHTML;
      }),
    );
  await texts(page, "#state").toEqual(["Ready"]);
  await page.tap("#to-chat");
  expect([await focused(page), await offScreen()]).toEqual(["prompt", []]);

  // As a keyboard does.
  await page.setViewportSize({ ...viewport, height: 320 });
  await exchange(stub, page, "Hi", "Hello");
  await expect.poll(offScreen).toEqual([]);
});
