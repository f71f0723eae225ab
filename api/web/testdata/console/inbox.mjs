// Answers questions as an approver would, while others answer too. console_faults_test.go scripts the model.

import assert from "node:assert/strict";
import { api, button, control, look, open, page, play, run, see, soon } from "./kit.mjs";

const entries = (id) => page.locator(".waiting-run", { has: page.locator(`[href$="${id}"]`) });
const answered = (entry) => soon(entry.and(page.locator(".answered")));
const calls = async (id) => (await api(`/v1/runs/${id}`)).tool_calls;
const resolve = (id, call, answer) => api(`/v1/runs/${id}/calls/${call.id}:resolve`, answer);
const cancel = (...ids) => Promise.all(ids.map((id) => api(`/v1/runs/${id}:cancel`, {})));

async function openInbox() {
  await open("new");
  await open("inbox");
}

async function aimAt(target) {
  const box = await target.boundingBox();
  await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2);
  return box;
}

async function clickInPlace() {
  await page.mouse.down();
  await page.mouse.up();
}

await play({
  async "moves nothing, whoever answers and whatever arrives"() {
    const ids = [];
    for (const n of [1, 2, 3]) ids.unshift(await run({ input: `Save note ${n}` }));
    const [top, middle, bottom] = ids;
    await openInbox();
    await button("Approve", entries(top)).waitFor();
    const place = await button("Approve", entries(middle)).boundingBox();
    const layout = () => page.evaluate(() => [...document.querySelectorAll(".waiting-run, nav a")].map((e) => [e.offsetLeft, e.offsetTop]));
    const before = await layout();

    await button("Approve", entries(top)).click();
    await aimAt(button("Approve", entries(middle)));
    const late = await run({ input: "Save a late note" });
    await cancel(bottom);
    await Promise.all([answered(entries(top)), answered(entries(bottom)), soon(entries(late))]);
    assert.deepEqual((await layout()).slice(0, -1), before);
    assert.deepEqual(await button("Approve", entries(middle)).boundingBox(), place);
    await clickInPlace();
    await see("You approved this call.", entries(middle));
    assert.equal((await calls(late))[0].state, "TOOL_CALL_STATE_AWAITING_APPROVAL");
    await look("inbox-answered");
    await button("Clear answered").click();
    await entries(top).waitFor({ state: "detached" });
    await cancel(late);
  },

  async "holds a button under the pointer while the call above it grows"() {
    const id = await run({ input: "Twice" });
    await open(`runs/${id}`);
    const approve = button("Approve", page.locator(".call").last());
    await button("Approve").nth(1).click({ trial: true });
    const place = await aimAt(approve);
    await resolve(id, (await calls(id))[0], { deny: { reason: "No.\n".repeat(20) } });
    await page.locator(".result").waitFor();
    assert.ok(Math.abs((await approve.boundingBox()).y - place.y) <= 1);

    // What is selected, and how far an inner box is scrolled, outlast an update too.
    const result = page.locator(".result > pre").first();
    await result.evaluate((box) => {
      box.scrollTop = 40;
      getSelection().selectAllChildren(document.querySelector(".step.input .text"));
    });
    await cancel(id);
    await see("Run cancelled");
    assert.deepEqual(await result.evaluate((box) => [box.scrollTop, String(getSelection())]), [40, "Twice"]);
    await page.reload();
    await page.waitForFunction(() => document.querySelector(".result > pre")?.scrollTop === 40);
  },

  async "does not follow a long run to its next question when someone else has answered the last"() {
    const id = await run({ input: `Again ${"\nand so on".repeat(100)}` });
    await open(`runs/${id}`);
    await button("Approve").waitFor();
    await page.evaluate(() => scrollTo(0, document.documentElement.scrollHeight));
    const place = await button("Approve").boundingBox();
    await page.mouse.move(0, 0); // as with a finger, nothing tells where the reader aims
    await resolve(id, (await calls(id))[0], { deny: {} });
    await page.locator(".result").waitFor();
    await control("go-on");
    await button("Approve", page.locator(".call").nth(1)).waitFor();
    assert.ok((await button("Approve").boundingBox()).y > place.y + 100);
    await cancel(id);
  },

  async "comes back to the same entry, though those above it have gone"() {
    const ids = await Promise.all([1, 2, 3, 4, 5].map(() => run({ input: "Save a note" })));
    const [first, second, third] = ids.sort().reverse();
    await page.setViewportSize({ width: 1120, height: 300 });
    await openInbox();
    await entries(third).evaluate((entry) => scrollBy(0, entry.getBoundingClientRect().top));
    await cancel(first, second);
    await entries(third).locator("a.name").dispatchEvent("click");
    await button("Cancel run").waitFor();
    await page.goBack();
    await entries(third).waitFor();
    assert.equal(
      await page.evaluate(() => document.elementFromPoint(560, 10).closest("section").querySelector("a").hash),
      `#/runs/${third}`,
    );
    await page.setViewportSize({ width: 1120, height: 760 });
    await cancel(...ids);
  },

  async "opens no stream in a tab that nobody has looked at"() {
    const id = await run({ input: "Save a note" });
    const hide = (value) => page.evaluate((value) => void Object.defineProperty(document, "hidden", { value, configurable: true }), value);
    const streams = [];
    page.on("request", (request) => request.url().includes(`${id}:watch`) && streams.push(request));
    await hide(true);
    await open(`runs/${id}`);
    await button("Cancel run").waitFor();
    assert.equal(streams.length, 0);
    await hide(false);
    await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
    await button("Approve").waitFor();
    await cancel(id);
  },

  async "takes no click on a button that has just moved"() {
    const [first, second] = [await run({ input: "Save a note" }), await run({ input: "Save a note" })];
    await openInbox();
    await button("Approve", entries(first)).waitFor();
    await cancel(second);
    await answered(entries(second));
    await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 10_000); // or a slow machine would outwait the guard
    await button("Clear answered").click();
    await page.clock.runFor(50);
    await aimAt(button("Approve"));
    await clickInPlace();
    await page.clock.runFor(50);
    assert.equal(await button("Approve").getAttribute("aria-busy"), "false");
    await page.clock.resume();
    await button("Approve").click();
    await see("You approved this call.");
  },

  async "keeps typing, focus, selection and open details through updates, Back and reload"() {
    const id = await run({ input: "Twice" });
    await openInbox();
    const second = entries(id).last();
    const reason = second.getByLabel("Reason to deny");
    await entries(id).nth(1).getByText("Raw JSON").click();
    await reason.fill("Too rude");
    await reason.evaluate((input) => input.setSelectionRange(4, 8));
    await resolve(id, (await calls(id))[0], { approve: {} });
    await answered(entries(id).first());
    await page.keyboard.type("curt");
    assert.equal(await reason.inputValue(), "Too curt");

    await page.setViewportSize({ width: 1120, height: 300 });
    await page.reload();
    await second.locator("details[open] pre").waitFor();
    await page.evaluate(() => scrollTo(0, 120));
    for (const leave of [
      () => page.reload(),
      () =>
        open("runs")
          .then(() => see("Twice"))
          .then(() => page.goBack()),
    ]) {
      await leave();
      await page.waitForFunction(() => scrollY === 120 && document.querySelector(".waiting-run"));
      assert.equal(await reason.inputValue(), "Too curt");
    }
    await page.setViewportSize({ width: 1120, height: 760 });
    await button("Deny", second).click();
    await see("You denied this call.");
    assert.match((await api(`/v1/runs/${id}:wait`)).tool_calls[1].result.text, /Too curt/);
  },

  async "lists a call whose sibling still runs, with its deadline"() {
    const { id } = await api("/v1/runs", { agent: "hasty", input: "Sibling" });
    await openInbox();
    await soon(entries(id).getByText("Answer by"));
    assert.equal((await api(`/v1/runs/${id}`)).state, "RUN_STATE_RUNNING");
    await button("Approve", entries(id)).click();
    await answered(entries(id));
    await cancel(id);
  },

  async "lays arguments out exactly, and edits one field without touching the rest"() {
    const odd = await run({ input: "Odd", caller_tools: [{ name: "lookup" }] });
    const id = await run({ input: "Letter", session_id: "letters" });
    await openInbox();
    await entries(odd).waitFor();
    const texts = (selector) => entries(odd).locator(selector).allTextContents();
    assert.deepEqual(await texts("dt"), ["n", "n repeated", "to", "rows", "[1]", "deep", "[1]", "[2]", "[3]", "mail", '"x y"']);
    assert.deepEqual(await texts(".literal"), ["9007199254740993", "null", "{}"]);
    assert.deepEqual(await texts(".string"), ["7", "a\\u202eb", "a\r\nb", ""]);
    assert.equal(await entries(id).locator(".string").last().textContent(), 'Dear Ann,\n\nyour "parcel" is late.\nSorry');
    await look("arguments");

    await button("Edit arguments", entries(id)).click();
    await page.getByLabel("note", { exact: true }).fill('Dear "Ann",\nit is here.');
    await look("arguments-editor");
    await button("Edit as JSON").click();
    const edited = '{"operation_id": "n-9",  "ticket_id":"T-100","note":"Dear \\"Ann\\",\\nit is here."}';
    assert.equal(await page.getByLabel("Arguments to send").inputValue(), edited);
    await button("Edit by field").click();
    await button("Approve", entries(id)).click();
    await answered(entries(id));
    const [call] = (await api(`/v1/runs/${id}:wait`)).tool_calls;
    assert.deepEqual(JSON.parse(call.edited_arguments_json), JSON.parse(edited));
    await api(`/v1/runs/${odd}/calls/${(await calls(odd))[0].id}:claim`, { claim_id: "a-program-of-its-own", lease: "600s" });
    await answered(entries(odd));
    await open(`runs/${odd}`);
    await see("A program is carrying this out.");
    await cancel(odd);
  },

  async "stores the budget that was meant"() {
    const id = await run({ input: "Check the order", budget: { tokens: 1, cost_usd: 0.25 } });
    await openInbox();
    await see("Limit: $0.25");
    await see("Spent: 15");
    const submit = async (tokens, dollars) => {
      await page.getByLabel("Tokens").fill(tokens);
      await page.getByLabel("US dollars").fill(dollars);
      await page.keyboard.press("Enter");
    };
    for (const [tokens, dollars, complaint] of [
      ["", "", "Give a new total"],
      ["1", "", "above the 15 already spent"],
      ["20", "1,000", "Write 1000 or 1.00"],
      ["", "5", "above the 15 already spent"],
      ["20", "1.2.3", "as a number"],
      ["1,5", "", "whole number"],
      ["20", "0", "US dollars: give a total above"],
    ]) {
      await submit(tokens, dollars);
      await page.getByRole("alert").getByText(complaint).waitFor();
    }
    await look("budget");
    await submit("16", "");
    await soon(page.getByText("The new budget is spent too."));
    await page.getByText("Stored.").waitFor({ state: "detached" });
    assert.deepEqual((await api(`/v1/runs/${id}:wait`)).budget, { tokens: "16", cost_usd: 0.25 });
    await submit("10,000", "0,50");
    await page.getByText("Stored. Tokens: 10,000.").waitFor();
    assert.deepEqual((await api(`/v1/runs/${id}:wait`)).budget, { tokens: "10000", cost_usd: 0.5 });
  },

  async "shows the agent's limit, takes no total that leaves it spent, and removes a limit"() {
    const id = await run({ agent: "frugal", input: "Check the order", budget: { cost_usd: 5 } });
    await openInbox();
    await see("Limit: 10 (the agent's)");
    await button("Remove").click();
    await button("Set budget").click();
    await page.getByRole("alert").getByText("Tokens: give a total above the 15").waitFor();
    await page.getByLabel("Tokens").fill("1000");
    await button("Set budget").click();
    await see("Stored. Tokens: 1,000. US dollars: none.");
    assert.deepEqual((await api(`/v1/runs/${id}:wait`)).budget, { tokens: "1000", cost_usd: 0 });
  },
});
