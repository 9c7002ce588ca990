// The drawing and the plot, from topologies that the test sets.
import { expect, it } from "vitest";
import { focused, like, nudge, openPage, PHONE, stopClock, texts, useChromium } from "./browser.js";
import { collisions, faintText, HOSTILE } from "./layout.js";
import { nodesNamed, stubGateway } from "./stub-gateway.js";

useChromium();

const DOWNLOAD = { done_bytes: 30 * 2 ** 20, total_bytes: 120 * 2 ** 20 };

it.each([
  ["a phone", PHONE],
  ["a small laptop", { viewport: { width: 1024, height: 700 } }],
  ["a desktop", { viewport: { width: 1440, height: 900 } }],
])("fits rings of any size on %s, and keeps names as text", async (_, options) => {
  const events = [{ id: 1, time: 0, kind: "notice", text: HOSTILE.repeat(9) }];
  const stub = await stubGateway({ model: "m".repeat(200), layers: 40, nodes: [], events });
  const page = await openPage(stub.url, options);
  for (const count of [1, 2, 3, 4, 8, 17]) {
    const names = Array.from({ length: count }, (_, index) => [HOSTILE, "w".repeat(64)][index] ?? `node-${index}`);
    const standby = { ...nodesNamed(["spare"])[0], layers: null, link_ms: null, problem: HOSTILE };
    stub.view.nodes = [...nodesNamed(names), standby];
    await texts(page, ".node-name").toEqual([...names, "spare"]);
    await texts(page, ".delay").toEqual(Array.from({ length: count + 1 }, (_, hop) => `${10 + hop} ms`));
    expect(await page.evaluate(collisions), `${count} nodes`).toEqual([]);
  }
  expect(await page.locator("main img").count()).toBe(0);
});

it("shows a group's slices and its predicted gain, or why there is no group", async () => {
  const slices = [
    { start: 0, end: 5, of: 8 },
    { start: 5, end: 8, of: 8 },
  ];
  const nodes = nodesNamed("ab").map((node, index) => ({
    ...node,
    layers: { start: 0, end: 6 },
    slice: slices[index],
  }));
  const stub = await stubGateway({ nodes, tensor_parallel: { predicted_gain: 1.5 } });
  const page = await openPage(stub.url, PHONE);
  await texts(page, ".node-role").toEqual(["Layers 0–5, 5/8 of each", "Layers 0–5, 3/8 of each"]);
  await texts(page, "#reason").toEqual([like(/as a group, predicted to give one stream 1.50 times its speed/)]);
  expect(await page.evaluate(collisions)).toEqual([]);
  Object.assign(stub.view, { nodes: nodesNamed("ab"), tensor_parallel: { reason: "it has latent attention" } });
  await texts(page, "#reason").toEqual(["No tensor parallelism: it has latent attention."]);
});

it("shows a lost node in its place and the download that replaces it, legibly in both themes", async () => {
  const stub = await stubGateway({ nodes: nodesNamed("abcdefg"), layers: 14 });
  const page = await openPage(stub.url, { colorScheme: "dark" }, (page) => page.clock.install());
  await texts(page, "#state").toEqual(["Ready"]);

  const nodes = nodesNamed("abcdef").with(2, { ...nodesNamed("abg")[2], download: DOWNLOAD });
  const events = [{ id: 1, time: 0, kind: "fault", text: "node c was lost" }];
  Object.assign(stub.view, { state: "recovering", reason: "node c was lost", nodes, events });
  await texts(page, ":is(#state, #reason)").toEqual(["Recovering", like(/node c was lost/)]);
  await texts(page, "#ring .node:nth-child(3)").toEqual([like(/^c\s+Lost.*Held layers 4–5/s)]);
  await texts(page, ".delay[data-kind=broken]").toHaveLength(2);
  await texts(page, ":is(#dial, [data-gauge=Download])").toEqual([like(/^25%\s+downloaded/), like(/30 of 120 MiB/)]);

  const pageColour = () => page.$eval("body", (body) => getComputedStyle(body).backgroundColor);
  const dark = await pageColour();
  expect(await page.evaluate(faintText)).toEqual([]);
  await page.press("#theme", "Space");
  expect(await pageColour()).not.toBe(dark);
  expect(await page.evaluate(faintText)).toEqual([]);

  const red = await page.$eval(".event", (fault) => getComputedStyle(fault).color);
  const inRed = () =>
    page.$$eval(
      "body *",
      (all, red) => all.filter((it) => it.checkVisibility() && getComputedStyle(it).color === red).length,
      red,
    );
  expect(await inRed()).toBeGreaterThan(0);

  Object.assign(stub.view, { state: "ready", events: [...events, { id: 2, time: 0, kind: "ready", text: "serving" }] });
  await texts(page, "#aside .node-name").toEqual(["c"]);
  expect([await inRed(), await page.evaluate(faintText)]).toEqual([0, []]);
  await page.clock.fastForward(31_000);
  await texts(page, ":is(#aside, #reason)").toEqual([]);
});

it("shows no outage on a normal start, and says why a node stands by", async () => {
  const stub = await stubGateway({ state: "waiting", reason: "no node has joined yet", nodes: [] });
  const page = await openPage(stub.url, {}, stopClock);
  async function outagesAfter(change) {
    const generated_tokens = stub.view.totals.generated_tokens + 1;
    Object.assign(stub.view, change, { uptime_ms: stub.view.uptime_ms + 1000, totals: { generated_tokens } });
    await texts(page, "#generated").toEqual([String(generated_tokens)]);
    return page.getAttribute("#plot-outages", "d");
  }
  await texts(page, "#reason").toEqual(["The ring is not ready yet: no node has joined yet."]);
  expect(await outagesAfter({ state: "loading" })).toBe("");

  const problem = "stands by: it is 1,000 times slower than a";
  const nodes = [...nodesNamed("a"), { ...nodesNamed("b")[0], layers: null, problem }];
  const events = [{ id: 1, time: 0, kind: "ready", text: "serving" }];
  expect(await outagesAfter({ state: "ready", nodes, events })).toBe("");
  await texts(page, "#aside .node-problem").toEqual([problem]);
  expect(await outagesAfter({ state: "waiting" })).not.toBe("");
});

it("takes rates from the gateway's clock, disturbs no reader, and rests while hidden", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url, {}, (page) => page.clock.install());
  const totals = (generated_tokens) => ({ generated_tokens, recoveries: 0 });
  await texts(page, "#state").toEqual(["Ready"]);
  await page.focus("#new-chat");
  await page.evaluate(() => {
    getSelection().selectAllChildren(document.querySelector(".node-name"));
    window.announced = 0;
    for (const region of document.querySelectorAll("[role=status], [role=alert]"))
      new MutationObserver(() => window.announced++).observe(region, { subtree: true, childList: true });
  });

  // The page's clock stands still, so that no interval is long enough to be left out of the plot.
  await page.clock.pauseAt(Date.now() + 3_600_000);
  Object.assign(stub.view, { uptime_ms: 11_000, totals: totals(5) });
  await texts(page, "#generated").toEqual(["5"]);
  Object.assign(stub.view, { uptime_ms: 13_000, totals: totals(90) });
  await texts(page, "#rate").toEqual(["42.5"]);
  expect(await page.evaluate(() => [getSelection().toString(), window.announced])).toEqual(["a", 0]);
  expect(await focused(page)).toBe("new-chat");

  Object.assign(stub.view, { uptime_ms: 2000, totals: totals(3), nodes: nodesNamed("a") });
  await texts(page, ":is(.node-name, #rate)").toEqual(["a", "–"]);

  await page.evaluate(() => {
    Object.defineProperty(document, "hidden", { value: true, configurable: true });
    const send = window.fetch;
    window.fetches = 0;
    window.fetch = (...request) => ++window.fetches && send(...request);
  });
  await nudge(page);
  await page.clock.runFor(4000);
  expect(await page.evaluate(() => window.fetches)).toBe(0);
  await page.evaluate(() => delete document.hidden);
  stub.view.state = "draining";
  await texts(page, "#state").toEqual(["Shutting down"]);
});

it("plots a training run's loss, and keeps its name as text", async () => {
  const stub = await stubGateway({ nodes: nodesNamed("ab") });
  const page = await openPage(stub.url, PHONE);
  await texts(page, "#state").toEqual(["Ready"]);
  await texts(page, ".run").toEqual([]);
  const losses = [
    [1, 4],
    [2, 2],
    [3, 1],
  ];
  stub.view.training = [{ name: HOSTILE, model: "m", state: "training", step: 3, steps: 4, losses }];
  await texts(page, ".run :is(h2, .rate, .plot-end)").toEqual([`Training ${HOSTILE}`, "1.000", "step 3 of 4"]);
  expect(await page.getAttribute(".run .plot-line", "d")).toBe("M25.00 0.00L25.00 0.00L50.00 50.00L75.00 75.00");
  expect(await page.evaluate(collisions)).toEqual([]);
  expect(await page.locator("main img").count()).toBe(0);
});
