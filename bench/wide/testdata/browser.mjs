// One tab of Chromium for browser_test.go: reads a step from each line of input, and writes what it cost.

import { stat } from "node:fs/promises";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [tools, executablePath] = process.argv.slice(2);
const { chromium } = createRequire(`${tools}/`)("playwright-core");
const browser = await chromium.launch({
  executablePath,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});

/** Runs in the page. It does not poll, since asking for frames would add to the work being measured. */
async function painted({ until, shows }) {
  await new Promise((resolve) => {
    const check = () => {
      if (until && !document.querySelector(until)) return;
      const main = document.querySelector("main");
      if (shows && (!main?.textContent.includes(shows) || main.querySelector(".loading"))) return;
      observer.disconnect();
      resolve();
    };
    const observer = new MutationObserver(check);
    observer.observe(document, { childList: true, characterData: true, subtree: true });
    check();
  });
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

try {
  const page = await browser.newPage({ viewport: { width: 1120, height: 760 } });
  page.on("pageerror", (error) => {
    throw error;
  });
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const clocks = async () => {
    const { metrics } = await devtools.send("Performance.getMetrics");
    return Object.fromEntries(metrics.map((metric) => [metric.name, metric.value]));
  };

  for await (const line of createInterface({ input: process.stdin })) {
    const { url, save, until, shows, read } = JSON.parse(line);
    const before = await clocks();
    const began = performance.now();
    if (url) await page.goto(url, { waitUntil: "commit" });
    const [file] = save ? await Promise.all([page.waitForEvent("download"), page.dispatchEvent(save, "click")]) : [];
    const saved = file && (await stat(await file.path())).size;
    if (until || shows) await page.evaluate(painted, { until, shows });
    const wall = performance.now() - began;
    const after = await clocks();
    const spent = (name) => 1000 * (after[name] - before[name]);
    const texts = read && (await page.locator(read).allTextContents());
    const cpu = { busy: spent("TaskDuration"), script: spent("ScriptDuration"), layout: spent("LayoutDuration") };
    console.log(JSON.stringify({ wall, ...cpu, saved, texts }));
  }
} finally {
  await browser.close();
}
