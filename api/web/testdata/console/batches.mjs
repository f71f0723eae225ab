// Follows batches in the list and on their own pages. console_batches_test.go has the model.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { API, api, button, control, KEY, look, open, page, play, see, skip, soon } from "./kit.mjs";

const { ANN, READER } = process.env;

async function create(inputs, spec = {}, key = KEY) {
  const items = inputs.map((input) => (typeof input === "string" ? { input } : input));
  return (await api("/v1/batches", { spec: { run: { agent: "support-agent" }, ...spec }, items }, { key })).id;
}

/** Returns once the batch has ended or paused. */
async function rest(id) {
  await (await fetch(`${API}/v1/batches/${id}:watch`, { headers: { Authorization: `Bearer ${KEY}` } })).text();
  return id;
}

async function switchKey(key) {
  await button("Forget key").click();
  await page.getByLabel("API key").last().fill(key);
  await page.keyboard.press("Enter");
}

const budgetOf = async (id) => (await api(`/v1/batches/${id}`)).spec.budget;
const link = (name) => page.getByRole("link", { name });
const card = (id) => page.locator("section", { hasText: id });
const rows = page.locator("tbody > tr");
const says = (text) => soon(page.getByText(text));

async function setBudget(values) {
  for (const label of ["Tokens", "US dollars"]) await page.getByLabel(label).fill(values[label] ?? "");
  await button("Set budget").click();
}

const reviews = Array.from({ length: 60 }, (_, i) => ({
  custom_id: `review-${i + 1}`,
  input: `${i % 20 === 3 ? "Fail" : "Classify"} review ${i + 1}: the lamp came late, but it is <i>lovely</i> and very bright.`,
  metadata_json: JSON.stringify({ stars: i % 5, shop: "Oslo" }),
}));
const own = await rest(await create(["Classify this"], {}, ANN));
const failed = await rest(await create(["Fail once", "Fail twice"]));
const mixed = await rest(await create([...reviews, { custom_id: "torn", error: "line 62: there are 2 cells" }]));

await play({
  async "tells a failed batch from a partly failed one, and leads to its page"() {
    await open("batches");
    await see("completed", card(own));
    await see("failed", card(failed));
    await see("partly failed", card(mixed));
    const colour = (id) => card(id).evaluate((card) => getComputedStyle(card.querySelector(".badge")).color);
    assert.equal(new Set([await colour(own), await colour(failed), await colour(mixed)]).size, 3);
    await look("batches");
    await card(mixed).click();
    await see("Batch of support-agent");
  },

  async "pages through rows, of all states or of one"() {
    await says("Re: Classify review 1: the lamp came late, but it is <i>lovely</i>");
    assert.equal(await rows.count(), 50);
    await look("batch");
    await link("Next").click();
    await button("review-51").waitFor();
    assert.equal(await rows.count(), 11);
    await page.getByLabel("Row number").fill("60");
    await page.keyboard.press("Enter");
    await button("review-51").waitFor({ state: "detached" });
    await button("review-60").waitFor();
    await link("failed 4").click();
    await says("was <b>not</b> understood");
    assert.deepEqual(await rows.getByRole("button").allTextContents(), ["review-4", "review-24", "review-44", "torn"]);
    await see("line 62: there are 2 cells");
  },

  async "asks for no rows of a state that has none"() {
    const asked = [];
    const note = (request) => request.url().includes("/results") && asked.push(new URL(request.url()).searchParams.get("limit"));
    page.on("request", note);
    await link("cancelled 0").click();
    await see("No cancelled rows.");
    await link("failed 4").click();
    await button("torn").waitFor();
    await skip();
    page.off("request", note);
    assert.deepEqual(asked, ["4"]);
  },

  async "retries the failed rows, and shows a row's earlier runs"() {
    await button("Retry failed").waitFor();
    await control("mend");
    await button("Retry failed").click();
    await soon(link("succeeded 60"));
    await rest(mixed);
    await link("all 61").click();
    await button("review-4").click();
    const details = page.locator(".opened");
    await see("Earlier runs", details);
    assert.match(await details.textContent(), /Answer.*Re: Fail review 4.*Oslo.*Earlier runs.*failed.*not<\/b> understood/);
    assert.equal(await button("Retry failed").count(), 0, "only the invalid row is left");
    await details.scrollIntoViewIfNeeded();
    await look("batch-row");
    await details.getByRole("link").first().click();
    await page.waitForURL(/#\/runs\/run_/);
    await page.goBack();
    await see("Earlier runs", details);
  },

  async "downloads the results, and saves nothing during an outage"() {
    for (const [label, extension, content] of [
      ["CSV", "csv", /^\ufeffcustom_id,.*\ntorn,/s],
      ["JSON Lines", "jsonl", /^(\{.*\}\n){61}$/],
      ["Excel", "xlsx", /^PK/],
    ]) {
      const [download] = await Promise.all([page.waitForEvent("download"), button(label).click()]);
      assert.equal(download.suggestedFilename(), `${mixed}.${extension}`);
      assert.match(await readFile(await download.path(), "utf8"), content);
    }
    await control("outage");
    await button("CSV").click();
    await says("nothing was saved");
    await control("recover");
  },

  async "stops a download that does not come"() {
    await page.route(/:download/, () => {}, { times: 1 });
    await button("CSV").click();
    await button("Stop").click();
    await says("The download was stopped");
  },

  async "shows a row's attachments"() {
    const attachments = [{ name: "letter.txt", media_type: "text/plain", data: btoa("Dear Ann") }];
    await open(`batches/${await rest(await create([{ custom_id: "letter", input: "Classify this", attachments }]))}`);
    await button("letter").click();
    await button("letter.txt").waitFor();
  },

  async "deletes a batch"() {
    await open(`batches/${failed}`);
    await see("failed");
    await button("Delete").click();
    await card(mixed).waitFor();
    assert.equal(await card(failed).count(), 0);
  },

  async "stores the budget that was meant"() {
    const id = await rest(await create(["Costly"], { budget: { tokens: 1_000_000, cost_usd: 0.1 } }));
    await open(`batches/${id}`);
    await see("Spent: $0.30");
    await see("Limit: $0.10");
    await look("batch-paused");

    await setBudget({ "US dollars": "0.10" });
    await page.getByRole("alert").getByText("already spent").waitFor();
    await setBudget({ Tokens: "2000000" }); // the dollars would still be spent
    await page.getByRole("alert").getByText("already spent").waitFor();
    assert.deepEqual(await budgetOf(id), { tokens: "1000000", cost_usd: 0.1 });
    await see("paused");

    await setBudget({ "US dollars": "0,50" });
    await says("Spent: $0.60");
    await see("$0.50");
    assert.deepEqual(await budgetOf(id), { tokens: "1000000", cost_usd: 0.5 });
    await button("Cancel batch").click();
    await soon(page.locator(".title").getByText("cancelled"));
  },

  async "keeps the dollar limit when only the tokens are raised"() {
    const id = await rest(await create(["Costly"], { budget: { tokens: 50_000, cost_usd: 5 } }));
    await open("batches");
    await see("paused", card(id));
    await setBudget({ Tokens: "500000" });
    await soon(card(id).getByText("completed"));
    assert.deepEqual(await budgetOf(id), { tokens: "500000", cost_usd: 5 });
  },

  async "says why a batch waits"() {
    const waits = [
      ["Open the Inbox", ["Save a note"], { run: { agent: "careful", on_ask: "ASK_POLICY_WAIT" } }],
      ["thrifty has spent the budget for", ["Costly"], { run: { agent: "support-agent", user: "thrifty" } }],
      ["The upload is unfinished, with 1 row stored", ["Classify"], { item_count: 2, request_id: "half" }],
      ["The model is overloaded", ["Delay"], {}],
    ];
    for (const [reason, inputs, spec] of waits) {
      await open(`batches/${await create(inputs, spec)}`);
      await says(reason);
    }
    await control("stop-worker");
    await says("No worker is running");
    await look("batch-waiting");
    await open("batches");
    await says("The upload is unfinished");
    await look("batches-waiting");
  },

  async "shows a refusal beside its button, far down the list"() {
    await Promise.all(Array.from({ length: 50 }, () => create(["Classify"], { run: { agent: "careful", user: "bob" } })));
    await switchKey(READER);
    await link("Older").waitFor();
    const cancel = button("Cancel batch").last();
    await cancel.click();
    const refusal = page.getByRole("alert");
    await refusal.getByText("Your key is not allowed to do this.").waitFor();
    const [said, pressed] = [await refusal.boundingBox(), await cancel.boundingBox()];
    assert.ok((await page.evaluate(() => scrollY)) > 3000);
    assert.ok(said.y > 0 && said.y + said.height < 760 && Math.abs(said.y - pressed.y) < 60, JSON.stringify([said, pressed]));
    await look("batches-refusal");
  },

  async "shows a user their batch behind 50 newer ones of others"() {
    await switchKey(ANN);
    await card(own).waitFor();
    assert.equal(await page.locator("section.card").count(), 1);
  },
});
