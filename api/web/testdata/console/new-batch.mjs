// Starts batches from files. The model answers each prompt with "Re: " and the prompt.

import assert from "node:assert/strict";
import { api, button, control, look, open, page, play, see, soon } from "./kit.mjs";

const preview = page.getByRole("region", { name: "Preview" });
const shows = (text) => soon(preview.getByText(text));
const batches = async () => (await api("/v1/batches")).batches;

const choose = (name, text) => page.getByLabel("File").setInputFiles({ name, mimeType: "text/plain", buffer: Buffer.from(text, "latin1") });

/** Returns the batch whose page has opened. */
async function started() {
  await page.waitForURL(/#\/batches\/./);
  return api(`/v1/batches/${page.url().split("/").at(-1)}`);
}

const customers = "name;city\nAnn;Köln\nBo\n<b>Cy</b>;Oslo\nDi;Rome\n";

await play({
  async "offers a file's columns, and lists its mistakes in the page's words"() {
    await open("batches");
    await page.getByRole("link", { name: "New batch" }).click();
    await button("Start batch").click();
    await see("Choose a file first.");
    await choose("customers.csv", customers);
    await shows("Write a prompt");
    await page.getByLabel("Agent").selectOption("support-agent");
    await page.getByLabel("Prompt").fill("Greet ");
    await button("name").click();
    await page.keyboard.type("\nfrom ");
    await button("city").click();
    await shows(/Line 2: .*Choose it under Encoding/);
    await shows(/Line 3: There are 1 cells?/);
    assert.doesNotMatch(await preview.textContent(), /--|skip_invalid/);
    await button("Start batch").click();
    await see("Nothing was started. The preview says why.");
    await look("new-batch-mistakes");
    assert.deepEqual(await batches(), []);
  },

  async "previews the rows, and starts one batch on a double click"() {
    await page.getByLabel("Encoding").selectOption("windows-1252");
    await page.getByLabel("Skip invalid rows").check();
    await page.getByLabel("Wait for approvals").check();
    await page.getByLabel("Rows for a trial").fill("3");
    await page.getByLabel("Budget in US dollars").fill("0,50");
    await page.keyboard.press("Enter");
    await shows("2 rows will run.");
    assert.deepEqual(await preview.locator(".prompts .text").allTextContents(), ["Greet Ann\nfrom Köln", "Greet <b>Cy</b>\nfrom Oslo"]);
    await shows("only the first 3 of the file's 4 rows");
    await shows("1 row will be reported as failed");
    assert.equal(await page.getByRole("alert").count(), 0, "the earlier refusal has gone");
    await look("new-batch");
    assert.deepEqual(await batches(), []);

    await button("Start batch").dblclick();
    const { spec } = await started();
    assert.deepEqual([spec.item_count, spec.budget, spec.run.on_ask], ["3", { tokens: "0", cost_usd: 0.5 }, "ASK_POLICY_WAIT"]);
    await soon(page.getByText("Re: Greet Ann from Köln"));
    await soon(page.getByText("partly failed"));
    assert.equal((await batches()).length, 1);
  },

  async "reads the chosen sheet, and finds its batch after a lost reply and a reload"() {
    await open("new-batch");
    assert.equal(await page.getByLabel("Rows for a trial").inputValue(), "");
    await page.getByLabel("Prompt").fill("");
    await page.getByLabel("File").setInputFiles(process.env.WORKBOOK);
    await shows("Choose it under Sheet.");
    await page.getByLabel("Sheet").selectOption("Returns");
    await soon(button("reason"));
    await button("item").click();
    await shows("1 row will run.");
    await page.evaluate(() => {
      const send = fetch;
      window.fetch = async (url, init) => {
        const response = await send(url, init);
        if (init.method === "POST") throw new TypeError("the reply was lost");
        return response;
      };
    });
    await button("Start batch").click();
    await page.getByRole("alert").getByText("Starting again is safe").waitFor();
    const [first] = await batches();

    await page.reload();
    await page.getByLabel("File").setInputFiles(process.env.WORKBOOK);
    await shows("1 row will run.");
    await page.getByLabel("Budget in US dollars").fill("0.25");
    await button("Start batch").click();
    const again = await started();
    assert.deepEqual([again.id, again.spec.budget.cost_usd], [first.id, 0.25]);
    assert.equal((await batches()).length, 2);
    await soon(page.getByText("Re: Lamp"));
  },

  async "sends a large file again only on request, and starts nothing unseen"() {
    await open("new-batch");
    await page.getByLabel("Prompt").fill("");
    await choose("large.jsonl", `{"input":"Hello","filler":"${"x".repeat(900_000)}"}\n`.repeat(3));
    await shows("3 rows will run.");
    await page.getByLabel("Prompt").fill("Say {{input}}");
    await button("Start batch").click();
    await page.getByRole("alert").getByText("not up to date").waitFor();
    await button("Check again").click();
    await shows("Say Hello");
  },

  async "previews by itself after an outage, and inserts any column"() {
    const row = { 'Size 27"': "a", 'Say "hi"': "b", "{x}": "c", ".n": "d" };
    await page.getByLabel("Prompt").fill("");
    await control("outage");
    await choose("odd.jsonl", JSON.stringify(row));
    await preview.getByRole("alert").waitFor();
    await control("recover");
    await shows("Write a prompt");
    for (const column of Object.keys(row)) await button(column).click();
    await shows(/^abcd$/);

    await page.getByText("Columns as variables").click();
    await page.getByRole("checkbox", { name: ".n" }).check();
    await see("Columns as variables (1)");
    await look("new-batch-variables");
  },
});
