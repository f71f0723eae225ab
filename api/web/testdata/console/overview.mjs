// The overview, agents, schedules, the search for runs, and a run's tree, requests and retry.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { readFile } from "node:fs/promises";
import { api, button, CONSOLE, look, newPage, onPhone, open, page, play, run, see, skip, soon } from "./kit.mjs";

const link = (name, within = page) => within.getByRole("link", { name, exact: true });
const card = (name) => page.getByRole("region", { name, exact: true });
const summary = (text, within = page) => within.locator("summary", { hasText: text });
const totals = () => page.locator("tbody tr").last().locator("td").allTextContents();
const rowCount = (count) => page.waitForFunction((count) => document.querySelectorAll("tbody tr").length === count, count);
const march = "first_day=2020-02-29&last_day=2020-03-31";

/** Opens a route in another tab, which has a touch screen and a key of its own. */
async function inOtherTab(key, route, check) {
  const tab = await newPage({ hasTouch: true });
  await tab.addInitScript((key) => sessionStorage.setItem("runnel.key", key), key);
  await tab.goto(`${CONSOLE}/#/${route}`);
  await check(tab);
  await tab.close();
}

/** Returns the addresses that the page asks for meanwhile. */
async function requestsDuring(work) {
  const urls = [];
  const note = (request) => urls.push(request.url());
  page.on("request", note);
  await work();
  page.off("request", note);
  return urls;
}

await play({
  async "charts usage by agent, model and tenant"() {
    await open("overview");
    await see("Others");
    assert.deepEqual(await page.locator(".legend li").allTextContents(), ["agent-0", "agent-1", "agent-2", "agent-3", "agent-4", "Others"]);
    await see("Days are in UTC.");
    await link("By tenant").waitFor();
    await page.getByRole("slider", { name: "Cost by day" }).hover();
    await page.locator(".tip").waitFor();
    await look("overview");
    await page.getByText("Totals").evaluate((heading) => heading.scrollIntoView());
    await look("overview-totals");
    const byAgent = await totals();
    await link("By tenant").click();
    await link("acme").waitFor();
    assert.deepEqual(await totals(), byAgent);
    await link("acme").click();
    await link("Tenant: acme ×").waitFor();
    await link("By model").click();
    await link("local/model-1").waitFor();
    assert.notDeepEqual(await totals(), byAgent);
  },

  async "adds up every page of a range that is kept in the address"() {
    await open("overview?days=7");
    await page.getByLabel("First day").fill("2020-02-29");
    await page.getByLabel("Last day").fill("2020-03-31");
    await button("Show").click();
    await page.waitForURL(`**/overview?${march}`);
    await page.reload();
    await see("Total");
    assert.deepEqual(await totals(), ["Total", "102,300", "10,230", "$429.66010230", "92,070,000", "10,230,000"]);
    await link("By tenant").waitFor(); // though only one has usage here
    await page.getByRole("slider", { name: "Failures by day" }).focus();
    assert.match(await page.locator(".tip").textContent(), /^Mar 31, 2020330Others325/);
    await page.keyboard.press("Home");
    await page.locator(".tip", { hasText: /^Feb 29, 20200$/ }).waitFor();
    await open("overview?first_day=2020-02-30");
    await see("“2020-02-30” is not a day written as YYYY-MM-DD.");
    await open("overview?first_day=2019-01-01&last_day=2019-01-02");
    await see("There is no usage on these days.");
  },

  async "shows a day's values on a touch, and each key what it may see"() {
    await inOtherTab(process.env.READ_KEY, "overview", async (tab) => {
      await tab.getByRole("slider", { name: "Runs by day" }).tap();
      await tab.locator(".tip").waitFor();
      assert.equal(await link("By tenant", tab).count(), 0);
    });
    await inOtherTab(process.env.RUN_KEY, "overview", (tab) =>
      see("Your key is not allowed to do this. It needs the permission “read”.", tab),
    );
  },

  async "lists agents with their tools"() {
    await open("agents");
    await summary("Tools", card("careful")).click();
    const asking = card("careful").locator("li", { hasText: "needs approval" }).locator("code.name");
    assert.equal(await asking.textContent(), "support__save_note");
    await look("agents");
    await summary("Tools", card("careful")).click();
    await asking.waitFor({ state: "detached" });
    const asked = await requestsDuring(async () => {
      await Promise.all([page.waitForResponse("**/v1/agents"), skip(31_000)]);
    });
    assert.deepEqual(
      asked.filter((url) => url.includes("/v1/tools")),
      [],
    );
    await link("careful", card("deputy")).click();
    await link("Start a run").and(page.locator('[href="#/new?agent=careful"]')).waitFor();
    await open("agents/handy");
    await see("Tools: 400 · with approval: 399");
    assert.equal(await page.locator(".tools li").count(), 50);
    await page.getByLabel("Find a tool of handy").fill("JOB 399");
    await see("many__tool_399");
    assert.equal(await page.locator(".tools li").count(), 1);
  },

  async "fires a schedule once for a double click"() {
    const fired = async () => (await api("/v1/runs?labels[schedule]=digest")).runs.length;
    await open("schedules");
    await see("Europe/Berlin");
    await page.getByText(/^Feb 29, (\d{4}, )?01:00:00/).waitFor();
    await page.clock.setFixedTime(Date.now());
    await button("Fire now").dblclick();
    await see("Started a run.");
    await Promise.all([page.waitForResponse("**/digest:fire"), button("Fire now").click()]);
    assert.equal(await fired(), 1);
    await page.clock.setSystemTime(Date.now());
    await soon(page.getByText("succeeded"));
    await look("schedules");
    await skip();
    await Promise.all([page.waitForResponse("**/digest:fire"), button("Fire now").click()]);
    assert.equal(await fired(), 2);
    await link("Its runs").click();
    await rowCount(2);
  },

  async "shows the operator every tenant's schedules, and other keys their own"() {
    await open("schedules");
    await see("acme", card("report"));
    assert.equal(await card("report").locator("a, button").count(), 0);
    await inOtherTab(process.env.READ_KEY, "schedules", async (tab) => {
      await see("digest", tab);
      assert.equal(await tab.getByText("acme").count(), 0);
    });
  },

  async "says that a second try at firing started nothing more"() {
    const loseReply = async (route) => {
      await api("/v1/schedules/digest:fire", route.request().postDataJSON());
      await route.abort();
    };
    await page.route("**/digest:fire", loseReply, { times: 1 });
    await button("Fire now").click();
    await page.getByText("This may not have taken effect.").waitFor();
    const { runs } = await api("/v1/runs?labels[schedule]=digest");
    await soon(card("digest").locator(`[href="#/runs/${runs[0].id}"]`));
    await button("Fire now").click();
    await see("Your earlier click had already started the last run.");
    assert.equal((await api("/v1/runs?labels[schedule]=digest")).runs.length, 3);
  },

  async "shows a tree of runs as it changes"() {
    await open(`runs/${await run({ agent: "lead", input: "Pass it on" })}`);
    const grandchild = card("Delegated runs").locator("li li", { hasText: "careful" });
    await soon(grandchild.getByText("waiting"));
    await page.evaluate(() => scrollTo(0, 0));
    await look("tree");
    await button("Approve").click();
    await soon(grandchild.getByText("succeeded"));
    assert.match(await grandchild.textContent(), /\$0\.\d+/);
    assert.equal(await card("Delegated runs").getByRole("link").count(), 3);
  },

  async "shows what the model was sent, in every format"() {
    for (const agent of ["openai-chat", "openai-responses", "gemini", "converse", "anthropic"]) {
      await open(`runs/${await run({ agent, input: "Inspect <b>this</b>" })}`);
      await see("Run succeeded");
      await summary("What the model was sent").nth(1).click();
      await summary(/^Tools \(\d+\)$/).click();
      await summary("support__save_note").waitFor();
      const expected =
        /^systemBe brief\..*userInspect <b>this<\/b>(assistant|model)Looking it up\..*Calls support__get_ticket.*"T-100".*Result.*O-100/s;
      assert.match(await page.locator(".request > ol").textContent(), expected, agent);
    }
    await look("request");
  },

  async "keeps a large request short, and gives its exact body"() {
    const id = await run({ agent: "anthropic", input: `Inspect ${'a "long" text '.repeat(15_000)}THE END` });
    await open(`runs/${id}`);
    await summary("What the model was sent").first().click();
    await page.getByRole("button", { name: /^Show all 210,015 characters$/ }).click();
    await page.locator(".request", { hasText: "THE END" }).waitFor();
    const [download] = await Promise.all([page.waitForEvent("download"), button("Save body").click()]);
    assert.equal(await readFile(await download.path(), "utf8"), (await api(`/v1/runs/${id}/steps/1/request`)).body_json);
  },

  async "offers a cancelled run's last request, to an admin only"() {
    const id = await run({ input: "Save a note" });
    await api(`/v1/runs/${id}:cancel`, {});
    await open(`runs/${id}`);
    await summary("The last request").click();
    await page.locator(".request", { hasText: "Save a note" }).waitFor();
    await inOtherTab(process.env.READ_KEY, `runs/${id}`, async (tab) => {
      await summary("The last request", tab).click();
      await see("Your key is not allowed to do this. It needs the permission “admin”.", tab);
    });
  },

  async "retries a failed run, and links the two"() {
    const id = await run({ input: "Flaky work" });
    await open(`runs/${id}`);
    await summary("The last request").click();
    await page.locator(".request", { hasText: "Calls support__get_ticket" }).waitFor();
    await look("failed");
    await button("Retry").click();
    await see("Run succeeded");
    await see("earlier");
    await summary("What the model was sent").nth(1).click();
    await page.locator(".request", { hasText: "Calls support__get_ticket" }).waitFor();
    await link(id).click();
    await link("Open its retry").click();
    await see("Found it.");
  },

  async "searches runs by text and by local time"() {
    await open("runs");
    await page.getByLabel("Text").fill("FLAKY");
    await page.getByLabel("Since").fill("2020-01-01T05:30");
    await button("Filter").click();
    await rowCount(2);
    assert.equal(new URL(page.url()).hash, "#/runs?search=FLAKY&since=2020-01-01T00%3A00%3A00.000Z");
    await page.reload();
    assert.equal(await page.getByLabel("Since").inputValue(), "2020-01-01T05:30");
    await rowCount(2);
    await look("search");
    await open("runs");
    await onPhone(async () => {
      await button("More filters").click();
      await page.getByLabel("Since").waitFor();
    });
    await page.getByLabel("Until").fill("2020-01-02T00:00");
    await button("Filter").click();
    await see("No run matches.");
  },

  async "goes on searching past empty pages"() {
    // A store would need millions of runs to give such pages, so the first three replies stand in for them.
    const gate = new EventEmitter();
    const opened = once(gate, "open");
    const held = once(gate, "held");
    await page.route(/\/v1\/runs\?search=work/, async (route) => {
      const url = new URL(route.request().url());
      const token = url.searchParams.get("page_token");
      if (["", "x", "xx"].includes(token)) return route.fulfill({ json: { runs: [], next_page_token: `${token}x` } });
      gate.emit("held");
      await opened;
      if (token === "xxx") url.searchParams.delete("page_token");
      await route.fulfill({ json: await api(url.pathname + url.search) });
    });
    await open("runs?search=work");
    await see("Nothing so far. Searching older runs…");
    await held;
    await skip(1000); // which makes it a search that took long
    gate.emit("open");
    await button("Search again").waitFor();
    await rowCount(2);
  },
});
