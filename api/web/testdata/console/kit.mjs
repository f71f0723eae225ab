// What the browser tests share. Each script beside this one covers an area, and console_test.go runs it.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

export const { API, CONSOLE, KEY } = process.env;
const { CHROMIUM, CONTROL, RUNNEL_SCREENSHOTS, TOOLS } = process.env;
const { chromium } = createRequire(`${TOOLS}/`)("playwright-core");

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const desktop = { width: 1120, height: 760 };
const phone = { width: 390, height: 760 };

/** Opens a tab that nothing checks for faults. */
export const newPage = (options) => browser.newPage({ viewport: desktop, locale: "en-US", ...options });

/** The tab that the helpers below act on. It starts with KEY, and its clock runs but can be moved on. */
export const page = await newPage();
page.setDefaultTimeout(30_000);
await page.clock.install();

const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => {
  const refused = message.text().startsWith("Failed to load resource"); // the tests provoke refusals and outages
  if (message.type() === "error" && !refused) faults.push(message.text());
});
page.on("request", (request) => request.url().replace("blob:", "").startsWith(CONSOLE) || faults.push(`requested ${request.url()}`));
page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push(`opened ${dialog.type()}`)));
await page.addInitScript((key) => {
  if (key && !sessionStorage.getItem("started")) sessionStorage.setItem("runnel.key", key);
  sessionStorage.setItem("started", "yes");
}, KEY);

/** Calls the API past the faults: GET without a body, and POST with one. */
export async function api(path, body, { method = body && "POST", key = KEY } = {}) {
  const response = await fetch(API + path, { method, body: JSON.stringify(body), headers: key ? { Authorization: `Bearer ${key}` } : {} });
  assert.ok(response.ok, await response.clone().text());
  return response.json();
}

/** Returns the ID of a new run once it has ended or is waiting. */
export async function run(request) {
  const { id } = await api("/v1/runs", { agent: "careful", ...request });
  await api(`/v1/runs/${id}:wait`);
  return id;
}

/** Causes "outage", "freeze", "recover", or a control of the area's own Go test. */
export async function control(name) {
  assert.ok((await fetch(`${CONTROL}/${name}`)).ok, `there is no control ${name}`);
}

export const open = (route) => page.goto(`${CONSOLE}/#/${route}`);
export const see = (text, within = page) => within.getByText(text, { exact: true }).first().waitFor();
export const button = (name, within = page) => within.getByRole("button", { name, exact: true });

/** Moves the page's clock on, by default past the next refresh. */
export const skip = (ms = 3000) => page.clock.fastForward(ms);

/** Waits for a locator, and moves the clock on meanwhile so that no refresh is waited out. */
export async function soon(locator, state = "visible") {
  for (let tries = 0; tries < 100; tries++) {
    const arrived = await locator
      .first()
      .waitFor({ state, timeout: 150 })
      .then(
        () => true,
        () => false,
      );
    if (arrived) return;
    await skip(1000);
  }
  await locator.first().waitFor({ state });
}

export async function tabTo(label) {
  for (let presses = 0; (await page.evaluate(() => document.activeElement.textContent)) !== label; presses++) {
    assert.ok(presses < 60, `Tab does not reach ${label}`);
    await page.keyboard.press("Tab");
  }
}

/** Runs some checks at a phone's width. */
export async function onPhone(check) {
  await page.setViewportSize(phone);
  await check();
  await page.setViewportSize(desktop);
}

/** Checks that the view does not overflow sideways in light, in dark or on a phone. It takes screenshots if asked to. */
export async function look(name) {
  const check = async (variant) => {
    if (RUNNEL_SCREENSHOTS) await page.screenshot({ path: `${RUNNEL_SCREENSHOTS}/${name}-${variant}.png` });
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide (${variant})`);
  };
  await check("light");
  const textColor = () => page.evaluate(() => getComputedStyle(document.body).color);
  const inLight = await textColor();
  await page.emulateMedia({ colorScheme: "dark" });
  await check("dark");
  assert.notEqual(await textColor(), inLight, `${name} has no dark theme`);
  await page.emulateMedia({ colorScheme: "light" });
  await onPhone(() => check("narrow"));
}

/** Runs the steps in order. A step fails if the page has thrown, logged an error or asked another site for anything. */
export async function play(steps) {
  try {
    for (const [name, step] of Object.entries(steps)) {
      const began = performance.now();
      await step();
      assert.deepEqual(faults, []);
      console.log(`${name} (${Math.round(performance.now() - began)} ms)`);
    }
  } catch (error) {
    console.log(faults, (await page.locator("body").textContent()).slice(0, 3000));
    throw error;
  } finally {
    await browser.close();
  }
}
