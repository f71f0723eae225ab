// Holds conversations as a person would. console_chat_test.go scripts the model.

import assert from "node:assert/strict";
import { api, button, control, look, open, page, play, run, see, skip, soon } from "./kit.mjs";

const box = page.getByLabel("Message", { exact: true });
const log = page.locator(".log");
const lastTurn = page.locator(".chat-turn").last();
const sessionID = () => decodeURIComponent(page.url().split("/").at(-1));
const runsOf = async (id) => (await api(`/v1/runs?session_id=${encodeURIComponent(id)}`)).runs;
const ended = () => button("Regenerate", lastTurn).waitFor();
const atEnd = () => page.waitForFunction(() => document.documentElement.scrollHeight - innerHeight - scrollY < 2);
const top = async (locator) => (await locator.boundingBox()).y;
const dot = Buffer.from("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==", "base64");

const warnings = [];
page.on("dialog", (dialog) => warnings.push(dialog.message()));

async function say(text) {
  await box.fill(text);
  await box.press("Enter");
  await see(text, log);
}

/** Does something that leads to a new conversation, and returns the latest run of that. */
async function branch(act) {
  const before = page.url();
  await act();
  await page.waitForURL((url) => url.href !== before);
  await ended();
  return api(`/v1/runs/${(await runsOf(sessionID()))[0].id}`);
}

await play({
  async "begins with a chosen agent, model and files, from a draft that outlasts a reload"() {
    await open("conversations");
    await see("No conversations yet.");
    await page.getByRole("link", { name: "New conversation" }).click();
    await page.getByLabel("Agent").selectOption("choosy");
    await page.getByLabel("Model").selectOption("local/other");
    await page.getByLabel("User").fill("ann");
    await page.getByLabel("Attach").setInputFiles([
      { name: "dot.png", mimeType: "image/png", buffer: dot },
      { name: "items.csv", mimeType: "application/vnd.ms-excel", buffer: Buffer.from("a,b") },
    ]);
    await see("items.csv");
    await box.fill("Describe my order");
    await box.press("Shift+Enter");
    await box.dispatchEvent("keydown", { key: "Enter", isComposing: true });
    await page.keyboard.type("<b>please</b>");
    await page.reload();
    await see("items.csv");
    assert.equal(await box.inputValue(), "Describe my order\n<b>please</b>");
    assert.deepEqual((await api("/v1/sessions")).sessions, []);
    await look("chat-new");
    const first = await branch(() => box.press("Enter"));
    assert.deepEqual([first.agent, first.model, first.user], ["choosy", "local/other", "ann"]);
    assert.equal(await box.inputValue(), "");
  },

  async "shows Markdown, and nothing of it as markup or as an image"() {
    const answer = page.locator(".markdown");
    await see("It is on its way & costs 5 * 3 €. See the tracker, or this.", answer);
    await atEnd();
    await look("chat-answer");
    const links = await answer.locator("a").evaluateAll((all) => all.map((link) => `${link.href} ${link.rel}`));
    assert.deepEqual(links, ["https://x.test/t noopener noreferrer", "https://x.test/map.png noopener noreferrer"]);
    assert.deepEqual(await answer.locator("td").allTextContents(), ["Kettle", "12.00", "Lid", "3.00"]);
    assert.equal(await answer.locator("input:checked").count(), 1);
    await answer.getByText("<img src=x onerror=alert(1)>").waitFor();
    assert.equal(await page.locator(".markdown img, .log b").count(), 0);
    await log.getByText("support__get_order").click();
    await log.locator(".result").waitFor();
    await page.evaluate(() => scrollTo(0, 0));
    await page.waitForFunction(() => document.querySelector(".attachment img").naturalWidth === 1);
    await look("chat-call");
  },

  async "regenerates and edits with the same files, model and user, after a warning"() {
    const again = await branch(() => button("Regenerate").click());
    assert.match(warnings.pop(), /support__get_order/);
    await button("Edit").click();
    await page.getByLabel("Edited message").fill("Hello there");
    await look("chat-edit");
    const edited = await branch(() => page.keyboard.press("Enter"));
    assert.match(warnings.pop(), /support__get_order/);
    assert.deepEqual([again.input, edited.input], ["Describe my order\n<b>please</b>", "Hello there"]);
    for (const { model, user, attachments } of [again, edited]) {
      assert.deepEqual([model, user, ...attachments.map((file) => file.size_bytes)], ["local/other", "ann", String(dot.length), "3"]);
    }
    await branch(() => button("Regenerate").click());
    assert.deepEqual(warnings, []);
  },

  async "streams exactly across a voided turn, an outage and a reload, and keeps a selection"() {
    await say("Stream it");
    assert.equal((await runsOf(sessionID()))[0].model, "local/other");
    await see("Voided words");
    await control("next-chunk");
    await see("One,");
    assert.equal(await page.getByText("Voided").count(), 0);
    await page.getByText("One,").evaluate(({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 0, firstChild, 3));
    await control("outage");
    await page.getByText("Reconnecting…").waitFor();
    await control("next-chunk");
    await control("recover");
    await soon(page.getByText("One, two, *th"));
    await control("next-chunk");
    await see("One, two, three,");
    assert.equal(await page.evaluate(() => String(getSelection())), "One");
    await page.reload();
    await see("One, two, three,");
    await control("next-chunk");
    await ended();
    assert.deepEqual(await lastTurn.locator(".markdown p").allTextContents(), ["First bold.", "One, two, three, four."]);
  },

  async "starts no second run when a reply is lost"() {
    const lose = (route) => route.fetch().then(() => route.abort());
    await page.route("**/v1/runs", lose, { times: 1 });
    await say("Only once");
    await page.locator(".composer").getByRole("alert").waitFor();
    await ended();
    await box.press("Enter");
    await page.waitForFunction(() => !document.querySelector("textarea").value);
    assert.equal((await runsOf(sessionID())).filter(({ input }) => input === "Only once").length, 1);
  },

  async "takes the same words, typed again after a lost reply, for a new message"() {
    await page.route("**/v1/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await say("Yes");
    await page.locator(".composer").getByRole("alert").waitFor();
    await see("You said: Yes");
    await ended();
    await box.clear();
    await say("Yes");
    await log.getByText("You said: Yes").nth(1).waitFor();
    await ended();
  },

  async "follows the end until the reader scrolls up"() {
    await say("Grow long");
    await see("Start.");
    await control("next-chunk");
    await see("More. Middle.");
    await atEnd();
    const middle = page.getByText("More. Middle.");
    const followed = await top(middle);
    await page.evaluate(() => scrollBy(0, -20));
    await control("next-chunk");
    await ended();
    await see("More. End.");
    assert.equal(Math.round((await top(middle)) - followed), 20);
    await button("Jump to latest").click();
    await atEnd();
  },

  async "says why a turn failed, and retries it"() {
    await say("Fail once");
    await lastTurn.getByText("The request was not understood.").waitFor();
    await look("chat-failed");
    await control("mend");
    await button("Retry").click();
    await see("You said: Fail once");
    assert.equal(await log.getByText("Fail once", { exact: true }).count(), 1);
  },

  async "shows another client's turn, and approves a descendant's call with other arguments"() {
    await box.fill("Half a thought");
    await run({ agent: "lead", input: "Pass it on", session_id: sessionID(), user: "ann" });
    await soon(button("Approve"));
    await page.getByText("denies the calls that await approval").waitFor();
    await look("chat-approval");
    await button("Edit arguments").click();
    await button("Edit by field").click();
    await page.getByLabel("note", { exact: true }).fill("In my own words");
    await button("Approve").click();
    await see("Passed on.");
    assert.equal(await box.inputValue(), "Half a thought");
  },

  async "steers, queues and stops"() {
    await say("Think hard");
    await see("Let me see");
    await say("Shorter please");
    await page.waitForFunction(() => !document.querySelector("textarea").value);
    await box.fill("Think again");
    await page.route("**/v1/runs", (route) => route.abort(), { times: 1 });
    await box.press("Enter"); // a try to steer that fails must not turn Queue into Steer
    await page.locator(".composer").getByRole("alert").waitFor();
    await button("Queue").click();
    await lastTurn.getByText("Queued behind").waitFor();
    await look("chat-busy");
    await control("next-chunk");
    await see("You said: Shorter please");
    await see("Let me see", lastTurn);
    await button("Stop").click();
    await see("Stopped");
    const inputs = (await runsOf(sessionID())).map(({ input }) => input);
    assert.deepEqual(inputs.slice(0, 2), ["Think again", "Think hard"]);
  },

  async "loads a long conversation from its end, and earlier turns without moving the reader"() {
    const id = "long/1 é";
    for (let i = 1; i < 30; i++) await api("/v1/runs", { agent: "careful", input: `Number *${i}*`, session_id: id });
    await run({ input: "Number *30*", session_id: id });
    let parses = 0;
    page.on("request", (request) => request.url().endsWith("/console/markdown") && parses++);
    await open(`conversations/${encodeURIComponent(id)}`);
    await see("You said: Number 30");
    await atEnd();
    assert.equal(parses, 1);
    assert.equal(await page.getByText("You said: Number 1", { exact: true }).count(), 0);
    await page.evaluate(() => scrollTo(0, 0));
    const oldest = page.getByText(await page.locator(".bubble").first().textContent(), { exact: true });
    const before = await top(oldest);
    await button("Show earlier messages").click();
    await see("You said: Number 1");
    assert.ok(Math.abs((await top(oldest)) - before) < 1);
    const numbers = Array.from({ length: 30 }, (_, i) => `Number *${i + 1}*`);
    assert.deepEqual(await page.locator(".bubble").allTextContents(), numbers);
    await page.reload();
    await see("You said: Number 1");
    assert.ok(Math.abs((await top(oldest)) - before) < 1);
  },

  async "lists by last activity, pages, renames and deletes"() {
    await open("conversations");
    const first = page.locator(".conversations > li").first();
    await see("Number *1*", first);
    await look("conversations");
    await button("Rename", first).click();
    await page.keyboard.type("Counting");
    await page.keyboard.press("Enter");
    await first.getByText("Counting").click();
    await see("You said: Number 30");
    await button("Delete").click();
    await see("Hello there", first);
    await Promise.all(Array.from({ length: 30 }, (_, i) => run({ input: "Filler", session_id: `filler-${i}` })));
    await page.reload();
    await page.getByRole("link", { name: "Older" }).click();
    await see("Hello there", first);
  },

  async "keeps another client's restrictions when it regenerates and goes on"() {
    const statesOf = async ({ id }) => (await api(`/v1/runs/${id}:wait`)).tool_calls.map(({ state }) => state);
    const denied = ["TOOL_CALL_STATE_DENIED"];
    await run({ agent: "careful", input: "Save a note", session_id: "strict", on_ask: "ASK_POLICY_DENY" });
    await open("conversations/strict");
    assert.deepEqual(await statesOf(await branch(() => button("Regenerate").click())), denied);
    await say("Save another note");
    const [next] = await runsOf(sessionID());
    assert.deepEqual([next.input, await statesOf(next)], ["Save another note", denied]);
    await open(`runs/${next.id}`);
    await page.getByRole("link", { name: "Next turn" }).click();
    await page.getByLabel("Message").fill("Save a third note");
    await button("Start run").click();
    await page.getByRole("link", { name: "Next turn" }).waitFor();
    assert.deepEqual(await statesOf({ id: sessionID() }), denied);
  },

  async "keeps each delegate's card in its place, whoever answers"() {
    const { id } = await api("/v1/runs", { agent: "splitter", input: "Split it", session_id: "split" });
    await open("conversations/split");
    await soon(button("Approve").nth(2));
    const cards = page.locator(".call.asked");
    const tops = () => cards.evaluateAll((all) => all.map((card) => Math.round(card.getBoundingClientRect().top)));
    await button("Approve", cards.nth(1)).hover();
    const before = await tops();
    const asking = await cards.nth(1).locator(".relatives a").getAttribute("href");
    const call = (await api(`/v1/runs/${id}`)).tool_calls.find(({ path }) => path.length && asking.endsWith(path[0].run_id));
    await api(`/v1/runs/${id}/calls/${call.id}:resolve`, { deny: {} });
    await soon(cards.nth(1).getByText("This was answered"));
    await skip();
    assert.deepEqual(await tops(), before);
    assert.equal(await button("Approve").count(), 2);
  },

  async "offers no steering for a message that the server would queue"() {
    await box.fill("Use this one");
    await button("Steer").waitFor();
    await page.locator("select").first().selectOption("careful");
    await button("Steer").waitFor({ state: "hidden" });
    await page.locator("select").first().selectOption("splitter");
    await button("Steer").waitFor();
    await page.getByLabel("Attach").setInputFiles({ name: "dot.png", mimeType: "image/png", buffer: dot });
    await page.getByText("and denies none").waitFor();
    assert.equal(await button("Steer").count(), 0);
    await look("chat-queue");
    await box.press("Enter");
    await lastTurn.getByText("Queued behind").waitFor();
    assert.equal(await button("Approve").count(), 2);
  },

  async "asks for the variables of an agent and its delegates, once"() {
    await open("conversations?new");
    await page.getByLabel("Agent").selectOption("host");
    await page.getByLabel("guest_name").fill("Ann");
    assert.deepEqual(await page.locator(".variables label").allTextContents(), ["guest_name", "mood", "tone"]);
    await look("chat-variables");
    await box.fill("Welcome her");
    await branch(() => box.press("Enter"));
    await say("And again");
    await see("You said: And again");
    await ended();
  },

  async "leaves no branch behind when a regenerated turn is refused"() {
    const sessions = async () => (await api("/v1/sessions?page_size=500")).sessions.length;
    const before = await sessions();
    const spoil = (route) => route.continue({ postData: { ...route.request().postDataJSON(), model: "local/gone" } });
    await page.route("**/v1/runs", spoil, { times: 1 });
    await button("Regenerate", lastTurn).click();
    await lastTurn.getByRole("alert").waitFor();
    assert.equal(await sessions(), before);
  },

  async "reads only the end of a long turn again, and folds what it imported"() {
    const history = Array.from({ length: 300 }, (_, i) => ({ role: i % 2 ? "ROLE_ASSISTANT" : "ROLE_USER", text: `Old ${i}` }));
    await run({ input: "Save a note", session_id: "imported", history });
    await open("conversations/imported");
    await button("Deny").waitFor();
    assert.equal(await page.locator(".bubble").count(), 11);
    let laterPages = 0;
    page.on("request", (request) => /messages.*page_token=[^&]/.test(request.url()) && laterPages++);
    await button("Deny").click();
    await ended();
    assert.equal(laterPages, 0);
    await button("Show earlier imported messages (280)").click();
    await see("Old 181");
    await branch(() =>
      button("Regenerate")
        .click()
        .then(() => button("Deny").click()),
    );
    await button("Show earlier imported messages (280)").waitFor();
  },

  async "shows an answer while the parser hangs, and parses it once the server has time"() {
    await run({ input: "Some *emphasis*", session_id: "busy" });
    const held = [];
    await page.route("**/console/markdown", (route) => held.push(route), { times: 1 });
    await open("conversations/busy");
    await soon(page.locator(".markdown").getByText("*emphasis*"));
    await held[0].fulfill({ json: { documents: [{ blocks: null, late: true }] } });
    await soon(page.locator(".markdown em"));
  },

  async "parses a growing answer in linear work"() {
    const sent = await page.evaluate(async () => {
      const { Markdown } = await import("/console/markdown.js");
      const measure = (start, piece, blocks) => {
        const answer = new Markdown();
        let length = 0;
        for (const text of [start, ...Array(5000).fill(piece)]) {
          answer.append(text);
          const job = answer.job();
          length += job?.text.length ?? 0;
          job?.deliver({ blocks, settled_blocks: 0, settled_length: 0 });
        }
        return length;
      };
      const answer = new Markdown();
      let paragraphs = 0;
      for (let i = 0; i < 1000; i++) {
        answer.append("Some *more*.\n\n");
        const { text, deliver } = answer.job();
        paragraphs += text.length;
        const blocks = text
          .trim()
          .split("\n\n")
          .map((block) => ({ tag: "p", children: [block] }));
        deliver({ blocks, settled_blocks: blocks.length - 1, settled_length: text.lastIndexOf("Some") });
      }
      return {
        paragraphs,
        blocks: answer.draw().children.flat().length,
        words: measure("Some", " plain words,", []),
        code: measure("```\n", `${"x".repeat(39)}\n`, [{ tag: "pre" }]),
      };
    });
    assert.equal(sent.words, 0);
    assert.equal(sent.blocks, 1000);
    assert.ok(sent.paragraphs <= 2 * 14_000, `${sent.paragraphs} characters were sent for 14,000`);
    assert.ok(sent.code < 25 * 200_000, `${sent.code} characters were sent for 200,000`);
  },
});
