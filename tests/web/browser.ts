// Real Chromium, which can resolve no name, and pages that fail their test by throwing or by leaving their origin.
import { existsSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished } from "vitest";

const COMMANDS = ["chromium", "chromium-browser", "google-chrome"];
const INSTALLED = [
  ...COMMANDS.flatMap((command) => process.env.PATH.split(delimiter).map((folder) => resolve(folder, command))),
  "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
  "C:\\Program Files\\Google\\Chrome\\Application\\chrome.exe",
];
/** One that is named has to work. */
const executablePath = process.env.RINGLET_TEST_CHROMIUM || INSTALLED.find((path) => existsSync(path));
const hasChromium = executablePath !== undefined;

/** The one name that resolves, to loopback. The gateway does not know it as its own. */
export const FOREIGN_HOST = "ring.test";
export const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true };

let browser;

export function useChromium() {
  beforeAll(async () => {
    if (!hasChromium) return;
    const rules = `MAP ${FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`;
    const args = ["--disable-background-networking", "--no-proxy-server", `--host-resolver-rules=${rules}`];
    browser = await chromium.launch({ executablePath, args });
  });
  beforeEach(({ skip }) => skip(!hasChromium, "no Chromium was found; set RINGLET_TEST_CHROMIUM to its path"));
  afterAll(() => browser?.close());
}

/** `prepare` runs before the page loads. */
export async function openPage(url, options = {}, prepare = async (_page) => {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const trouble = [];
  page.setDefaultTimeout(90_000);
  page.on("request", (request) => request.url().startsWith(`${url}/`) || trouble.push(`fetched ${request.url()}`));
  page.on("pageerror", (error) => trouble.push(error.message));
  page.on("dialog", (dialog) => trouble.push(`opened a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && trouble.push(message.text()));
  onTestFinished(async () => {
    await page.close();
    expect(trouble).toEqual([]);
  });
  await prepare(page);
  await page.goto(url);
  return page;
}

/** The page polls at once when it is shown, which spares the tests its one-second wait. */
export const nudge = (page) => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));

/** An assertion on the visible text of each match, which is retried while the page polls. */
export const texts = (page, selector) =>
  expect.poll(async () => {
    await nudge(page);
    return page.locator(`${selector} >> visible=true`).allInnerTexts();
  });

export const like = (pattern) => expect.stringMatching(pattern);
export const focused = (page) => page.evaluate(() => document.activeElement.id);

/** For `prepare`: the page's clock then moves only when the test moves it. */
export async function stopClock(page) {
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
}

export async function say(page, text) {
  // Nothing is sent until the page knows its model.
  await page.waitForSelector("#model:not(:empty)");
  await page.fill("#prompt", text);
  await page.press("#prompt", "Enter");
}
