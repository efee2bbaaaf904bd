// Drives Chromium for the Go tests. Each line of input is a command, and gets a line of output.
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: ["--disable-quic", "--js-flags=--expose-gc", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const users = new Map(); // each has its own cookies
const tabs = [];
const uncaught = [];

const commands = {
  async open(_page, user, url) {
    if (!users.has(user)) users.set(user, await browser.newContext({ viewport: { width: 760, height: 520 } }));
    const page = await users.get(user).newPage();
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => uncaught.push(error.message));
    await page.goto(url);
    return tabs.push(page) - 1;
  },
  /** Closes every tab, and returns the errors that no page caught. */
  async closeAll() {
    for (const context of users.values()) await context.close();
    users.clear();
    return uncaught.splice(0);
  },
  close: (page) => page.close(),
  evaluate: (page, expression) => page.evaluate(expression),
  reload: async (page) => void (await page.reload()),
  offline: (page, offline) => page.context().setOffline(offline),
  /** Holds the page's scripts where they are, as a phone does with a tab in the background. */
  async suspend(page) {
    const debugging = await page.context().newCDPSession(page);
    await debugging.send("Debugger.enable");
    await debugging.send("Debugger.pause");
  },
  click: (page, selector) => page.click(selector),
  fill: (page, selector, text) => page.fill(selector, text),
  type: (page, text) => page.keyboard.type(text),
  press: (page, key) => page.keyboard.press(key),
  value: (page, selector) => page.inputValue(selector),
  texts: (page, selector) => page.locator(selector).allTextContents(),
  /** Notes each text that an element has from here on, however briefly, for `recorded` to return. */
  record: (page, selector) =>
    page.locator(selector).evaluate((element) => {
      window.recorded = [];
      new MutationObserver(() => window.recorded.push(element.textContent)).observe(element, { childList: true });
    }),
  recorded: (page) => page.evaluate(() => window.recorded),
  screenshot: async (page, path) => void (await page.screenshot({ path })),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, tab, args } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: await commands[command](tabs[tab], ...(args ?? [])) }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.message }));
  }
}
await browser.close();
