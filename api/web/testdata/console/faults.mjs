// Uses the console while workers stop, the server hangs and keys are revoked. console_faults_test.go causes these.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { api, button, control, look, onPhone, open, page, play, run, see, skip, soon } from "./kit.mjs";

const { READER, STRANGER } = process.env;
const state = (word) => soon(page.locator(".title").getByText(word, { exact: true }));
const stale = page.locator(".stale p");

async function enterKey(key) {
  await page.getByLabel("API key").last().fill(key);
  await page.keyboard.press("Enter");
}

async function assertInSight(locator) {
  const box = await locator.boundingBox();
  const { width, height } = page.viewportSize();
  assert.ok(box.x >= 0 && box.y >= 0 && box.x + box.width <= width && box.y + box.height <= height, JSON.stringify(box));
}

await play({
  async "shows attachments, and saves what is not an image"() {
    await open("new");
    const picture = await page.screenshot({ clip: { x: 0, y: 0, width: 300, height: 200 } });
    const markup = `<script>alert(1)</script>${"é".repeat(600_000)}`;
    const attachments = [
      { name: "screen.png", media_type: "image/png", data: picture.toString("base64") },
      { name: "page.html", media_type: "text/plain", data: Buffer.from(markup).toString("base64") },
    ];
    await open(`runs/${await run({ input: "Look at these", attachments })}`);
    await page.waitForFunction(() => document.querySelector(".attachment img")?.naturalWidth === 300);
    assert.equal(await page.locator(".attachment img").count(), 1);
    await look("attachments");
    const saving = page.waitForEvent("download");
    await button("page.html").click();
    assert.ok((await readFile(await (await saving).path(), "utf8")) === markup);
  },

  async "keeps the model for the next turn"() {
    await open("new?agent=choosy&session_id=a%2Fb");
    await page.getByLabel("Model").selectOption("local/other");
    for (const input of ["First", "Second"]) {
      await page.getByLabel("Message").fill(input);
      await button("Start run").click();
      await page.getByRole("link", { name: "Next turn" }).click();
    }
    const { runs } = await api("/v1/runs?session_id=a%2Fb");
    assert.deepEqual(
      runs.map(({ model }) => model),
      ["local/other", "local/other"],
    );
  },

  async "says what holds a queued run up"() {
    const first = await run({ input: "Save a note", session_id: "busy" });
    const { id } = await api("/v1/runs", { agent: "careful", input: "Next", session_id: "busy" });
    await open(`runs/${id}`);
    await page.locator(`.hold-up [href$="${first}"]`).waitFor();
    await look("blocked");
    const later = await api("/v1/runs", { agent: "careful", input: "Later", start_time: new Date(Date.now() + 86_400_000) });
    await open(`runs/${later.id}`);
    await page.getByText("Queued until its start time").waitFor();
  },

  async "shows a server's trouble on a phone"() {
    await open("workers");
    const server = page.locator(".server", { hasText: "warehouse-inventory" });
    await soon(server.locator(".text"));
    await onPhone(async () => {
      await button("Reconnect", server).click();
      await server.getByRole("alert").getByText("could not reconnect").waitFor();
      await assertInSight(button("Reconnect", server));
      assert.ok((await server.locator(".text").first().boundingBox()).width > 300);
    });
    await look("workers-down");
    await control("mend-server");
    await api("/v1/servers/warehouse-inventory:reconnect", {});
    await soon(server.getByRole("alert"), "detached");
  },

  async "stays true while no worker runs"() {
    const id = await run({ input: "Save a note" });
    await control("stop-worker");
    await open(`runs/${id}`);
    await button("Approve").click();
    await see("You approved this call.");
    await page.reload();
    await state("queued");
    await see("Answered by on-call.");
    await soon(page.getByText("No worker is running."));
    assert.equal(await button("Approve").count(), 0);
    await look("no-worker");
    assert.equal((await api("/v1/agents?check_workers=true", undefined, { key: STRANGER })).no_worker, true);
    await open("runs");
    await see("No worker is running.");
    await page.goBack();
    await control("start-worker");
    await state("succeeded");
  },

  async "says that it is stale while the server hangs or is gone, and recovers"() {
    const id = await run({ input: "Save a note" });
    await open(`runs/${id}`);
    const place = await button("Approve").boundingBox();
    await control("freeze");
    await soon(stale.getByText("last updated"));
    assert.deepEqual(await button("Approve").boundingBox(), place);
    await look("stale");
    await soon(stale.getByText("does not answer"));
    await control("recover");
    await soon(stale, "detached");

    await control("outage");
    await button("Deny").click();
    await page.getByRole("alert").getByText("cannot be reached").waitFor();
    await control("recover");
    await soon(page.getByRole("alert"), "detached");

    await page.route("**/*:resolve", (route) => route.abort(), { times: 1 }); // too brief for any load to notice
    await button("Deny").click();
    await page.getByRole("alert").getByText("cannot be reached").waitFor();
    await soon(page.getByText("The server is back."));

    for (const [route, text] of [
      ["new", "Start run"],
      [`runs/${id}`, "Approve"],
    ]) {
      await control("outage");
      await open(route);
      await stale.getByText("cannot be reached").waitFor();
      await control("recover");
      await soon(button(text));
      await soon(stale, "detached");
    }
  },

  async "shows a refusal beside its button, in plain words"() {
    await button("Forget key").click();
    await enterKey(READER);
    await open("new?agent=careful&session_id=secret");
    await button("Start run").waitFor();
    await open(`runs/${await run({ input: `Save a note, in secret${"\nand so on".repeat(100)}` })}`);
    const held = new Promise((resolve) => page.route("**/*:resolve", resolve, { times: 1 }));
    await onPhone(async () => {
      await button("Approve").click({ trial: true });
      await button("Approve").evaluate((approve) => scrollBy(0, approve.getBoundingClientRect().bottom - innerHeight));
      const { x, y } = await button("Approve").boundingBox();
      await page.mouse.click(x + 10, y + 10);
      const request = await held;
      await skip(500);
      await request.continue();
      const refusal = page.locator(".answer").getByRole("alert");
      await refusal.getByText("Your key is not allowed to do this.").waitFor();
      await assertInSight(refusal);
    });
    await look("refused");
  },

  async "clears all of a revoked key, and repeats nothing under the next"() {
    await page.getByLabel("Reason to deny").fill("A secret reason");
    await soon(page.locator("#waiting:not(:empty)"));
    const posts = [];
    page.on("request", (request) => request.method() === "POST" && posts.push(request.headers().authorization));
    await control("freeze"); // so that the denial is in flight when the key ends
    await button("Deny").click();
    await control("revoke");
    await control("recover");
    await page.getByRole("dialog").getByText("no longer valid").waitFor();
    const traces = () => page.evaluate(() => [document.documentElement.outerHTML, location.hash, JSON.stringify(sessionStorage)].join());
    assert.doesNotMatch(await traces(), /secret|run_|careful/);
    assert.equal(await page.locator("#waiting").textContent(), "");
    await enterKey(STRANGER);
    await page.getByText("No runs yet").waitFor();
    assert.doesNotMatch(await traces(), /secret|run_|careful/);
    await page.goBack();
    await button("Start run").waitFor();
    assert.equal(new URL(page.url()).hash, "#/new");
    assert.deepEqual(posts, [`Bearer ${READER}`]);
  },
});
