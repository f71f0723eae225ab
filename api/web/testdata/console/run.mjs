// Starts, follows and answers runs as a person would. console_run_test.go scripts the model.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { api, button, control, KEY, look, newPage, open, page, play, run, see, soon, tabTo } from "./kit.mjs";

const state = (word) => see(word, page.locator(".title"));
const answered = (entry) => soon(entry.and(page.locator(".answered")));

async function rawArguments(within) {
  await within.getByText("Raw JSON").last().click();
  return within.locator("details[open] pre").last().textContent();
}

await play({
  async "asks for a key until it is right"() {
    await open("runs");
    await button("Forget key").click();
    await page.getByRole("dialog").locator("input").fill("wrong");
    await page.keyboard.press("Enter");
    await page.getByRole("dialog").getByRole("alert").waitFor();
    await look("key");
    await page.getByRole("dialog").locator("input").fill(KEY);
    await page.keyboard.press("Enter");
    await page.getByText("No runs yet").waitFor();
  },

  async "starts a run, and resumes after a reload and after an outage"() {
    await tabTo("New run");
    await page.keyboard.press("Enter");
    await page.getByLabel("Message").waitFor();
    await page.keyboard.type("Stream <b>this</b>");
    await look("start");
    await page.keyboard.press("Control+Enter");
    await see("One,");
    await page.reload();
    await see("One,");
    await state("running");
    await control("outage");
    await page.getByText("Reconnecting…").waitFor();
    await control("next-chunk");
    await control("recover");
    await see("One, two,");
    await control("next-chunk");
    await see("One, two, three.");
    await see("Counting.");
    await see("Stream <b>this</b>");
  },

  async "approves by keyboard, drops voided text and shows markup as text"() {
    await state("waiting");
    await page.getByText("A turn broke off").waitFor();
    assert.equal(await page.getByText("Words that are voided").count(), 0);
    await tabTo("Approve");
    await page.keyboard.press("Enter");
    await state("succeeded");
    await page.locator(".result").getByText("window.pwned=1").waitFor();
    assert.match(await page.locator(".result").first().textContent(), /<script>window.pwned=1<\/script><img/);
    assert.equal(await page.locator("main script, main img, main b").count(), 0);
    assert.equal(await page.evaluate(() => window.pwned), undefined);
    await page.getByText("approved by on-call").waitFor();
    await look("finished");

    const saving = page.waitForEvent("download");
    await button("Save result").last().click();
    assert.match(JSON.parse(await readFile(await (await saving).path())).content[0].text, /Told the customer/);
  },

  async "answers from the inbox, but never on abridged arguments"() {
    const ask = await run({ input: "Ask me", caller_tools: [{ name: "lookup" }] });
    const long = await run({ input: "Long note" });
    const poor = await run({ input: "Check the order", budget: { tokens: 1 } });
    const note = await run({ input: "Save a note" });
    await open("inbox");
    await soon(page.locator("nav").getByText("4"));
    await look("inbox");
    const entry = (id) => page.locator(".waiting-run", { has: page.locator(`[href$="${id}"]`) });
    assert.equal(await rawArguments(entry(ask)), '{"n": 9007199254740993,  "n": 1.0, "to": "a\\u202eb"}');
    await entry(ask).getByLabel("Result").fill("42");
    await button("Approve", entry(note)).click();
    await answered(entry(note)); // a refresh, which must keep what was typed
    await button("Send result").click();
    await entry(poor).getByLabel("Tokens").fill("100000");
    await button("Set budget").click();
    await answered(entry(ask));
    await answered(entry(poor));
    assert.equal((await api(`/v1/runs/${ask}:wait`)).tool_calls[0].result.text, "42");
    assert.equal((await api(`/v1/runs/${poor}:wait`)).state, "RUN_STATE_SUCCEEDED");

    await entry(long).getByText("THE END").waitFor(); // the list had cut it

    // It takes megabytes for GetRun to abridge, so its reply is marked instead.
    const abridged = { ...(await api(`/v1/runs/${long}`)), abridged: true };
    await page.route(`**/v1/runs/${long}`, (route) => route.fulfill({ json: abridged }));
    await page.reload();
    await see("Review in the run");
    assert.equal(await button("Approve").count(), 0);
    await page.unrouteAll();
    await page.getByText("Review in the run").click();
    await page.locator(".pending").getByText("THE END").waitFor();
    await button("Cancel run").click();
    await state("cancelled");
  },

  async "filters and pages runs"() {
    await run({ input: "Fail on purpose", labels: { team: "a&b" } });
    const id = await run({ input: "When will the order on ticket T-100 arrive? Leave a note on the ticket.", session_id: "ticket-T-100" });
    await open(`runs/${id}`);
    await button("Approve").waitFor();
    await look("run");
    await open("runs");
    await see("Fail on purpose");
    await look("runs");
    await page.getByLabel("Label").fill("team=a&b");
    await page.keyboard.press("Enter");
    await page.getByText("Ask me").waitFor({ state: "detached" });
    await see("Fail on purpose");
    assert.equal(await page.locator("tbody tr").count(), 1);
    await open("runs?page_size=4");
    await page.getByRole("link", { name: "Older" }).click();
    await see("Ask me");
    assert.equal(await page.locator("tbody tr").count(), 3);
  },

  async "shows batches and workers"() {
    const items = Array.from({ length: 12 }, (_, i) => ({ input: i % 4 ? "Check the order" : "Fail" }));
    await api("/v1/batches", { spec: { run: { agent: "support-agent" } }, items });
    await api("/v1/batches", { spec: { run: { agent: "careful", on_ask: "ASK_POLICY_WAIT" } }, items: [items[1], { input: "Long note" }] });
    await open("batches");
    await soon(page.getByText("12 of 12"));
    await soon(page.getByText("1 of 2"));
    await look("batches");
    await button("Cancel batch").click();
    await soon(page.getByText("2 of 2"));
    await open("workers");
    await see("up");
    await button("Reconnect").click();
    await see("Reconnected support.");
    await look("workers");
  },

  async "edits a call's arguments, and approves its tool for the session"() {
    const id = await run({ input: "Save a note", session_id: "edited" });
    await open(`runs/${id}`);
    await button("Edit arguments").click();
    const editor = page.getByLabel("Arguments to send");
    const original = await editor.inputValue();
    await editor.fill("dropped");
    await button("Discard edit").click();
    await button("Edit arguments").click();
    assert.equal(await editor.inputValue(), original);
    for (const [wrong, complaint] of [
      [" ", "Give the arguments"],
      ['{"note": 7}', "Arguments"],
    ]) {
      await editor.fill(wrong);
      await button("Approve").click();
      await page.getByRole("alert").getByText(complaint).waitFor();
    }
    const edited = JSON.stringify({ ...JSON.parse(original), operation_id: "n-3", note: "In my own words" });
    await editor.fill(edited);
    await page.getByLabel("Also approve").check();
    await look("editing");
    await button("Approve").click();
    await state("succeeded");
    await page.getByText("approved by on-call for the session").waitFor();
    assert.deepEqual(await rawArguments(page.locator(".arguments")), edited);
    await see("Told the customer.");
    await look("edited");
    const next = await run({ input: "Save a note", session_id: "edited" });
    assert.equal((await api(`/v1/runs/${next}`)).state, "RUN_STATE_SUCCEEDED");
  },

  async "shows a steering message, and a summary with its cost"() {
    const id = await run({ input: "Long note", session_id: "steered" });
    await open(`runs/${id}`);
    await button("Approve").waitFor();
    await run({ input: "Never mind", session_id: "steered", on_busy: "BUSY_POLICY_STEER" });
    await see("Never mind", page.locator(".step.added"));

    const shown = await page.evaluate(async () => {
      const time = new Date().toISOString();
      const timeline = new (await import("/console/timeline.js")).Timeline();
      const usage = { input_tokens: "700", output_tokens: "30", cost_usd: 0.5 };
      for (const event of [
        { notice: { kind: "NOTICE_KIND_RESULTS_CLEARED", subject: "", message: "3 results" } },
        { reasoning_delta: { text: "" } },
        { summary_made: { summary: "In short.", model: "a/b", usage } },
        { text_delta: { text: "The answer." } },
        { turn_finished: { model: "a/b", usage, tool_calls: [] } },
      ]) {
        timeline.apply({ time, ...event });
      }
      const element = document.createElement("div");
      (await import("/console/dom.js")).render(element, timeline.draw({ id: "r", create_time: time }));
      return [...element.querySelectorAll(".content")].map((step) => step.textContent);
    });
    assert.match(shown.join("\n"), /^Results cleared.*3 results\nSummary.*\$0\.5.*In short\.\nModel.*The answer\.$/);
  },

  async "answers a descendant's call from the inbox, and walks the tree"() {
    const id = await run({ agent: "lead", input: "Pass it on" });
    await open("inbox");
    const entry = page.locator(".waiting-run", { has: page.locator(`[href$="${id}"]`) });
    await see("from deputy › careful", entry);
    assert.equal(await page.getByText("from deputy").count(), 1);
    assert.equal(await page.locator(".waiting-run a.name", { hasText: "deputy" }).count(), 0);
    await look("tree-inbox");
    await button("Approve", entry).click();
    await answered(entry);

    await open(`runs/${id}`);
    await page.locator(".step.end.succeeded").waitFor();
    await see("from deputy › careful");
    assert.equal(await page.locator(".step.remark").count(), 0);
    const { usage, total_usage: total, child_run_ids: children } = await api(`/v1/runs/${id}`);
    assert.notEqual(total.input_tokens, usage.input_tokens);
    await see(`${total.input_tokens} in, ${total.output_tokens} out`, page.locator(".summary"));
    await page.locator(".summary").getByText(`${usage.input_tokens} in, ${usage.output_tokens} out`).waitFor();
    await look("tree");
    await page.getByRole("link", { name: "Open its run" }).first().click();
    await see(children[0], page.locator(".summary"));
    await page.locator(".summary").getByRole("link", { name: id }).click();
    await see("lead", page.locator(".title"));
  },

  async "opens a run of 10,000 events"() {
    const id = await run({ agent: "tireless", input: "Huge job" });
    const { last_sequence: events, error } = await api(`/v1/runs/${id}`);
    assert.ok(Number(events) >= 10_000, `${events} events: ${error}`);
    const began = performance.now();
    await open(`runs/${id}`);
    await page.locator(".step.end").waitFor({ state: "attached" });
    await see(Number(events).toLocaleString("en-US"), page.locator(".summary"));
    console.log(`  ${events} events took ${Math.round(performance.now() - began)} ms`);
    assert.equal(await page.locator(".call .result").count(), 5000);
    await page.locator(".step.end").scrollIntoViewIfNeeded();
    await page.waitForFunction(() => document.elementFromPoint(innerWidth / 2, 20)?.closest(".title"));
  },

  async "enforces the content policy"() {
    const other = await newPage();
    await other.goto(page.url());
    await assert.rejects(
      other.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
      /TrustedHTML/,
    );
    await other.close();
  },
});
