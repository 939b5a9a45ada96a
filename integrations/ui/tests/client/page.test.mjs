// Uses the example's own page in Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { Server, load } from "./support.mjs";

test("the page shows each feature, and its approval survives a restart", async (t) => {
  const server = await Server.start(t);
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await load("playwright-core").chromium.launch({ executablePath });
  t.after(() => browser.close());
  const page = await browser.newPage({ timezoneId: "Europe/Oslo" });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));

  const press = (name) => page.getByRole("button", { name }).last().click();
  const send = async (text) => {
    await page.getByLabel("Message").fill(text);
    await press("Send");
  };
  const answer = (text) => page.locator("article.assistant:last-child .text", { hasText: text }).waitFor();

  await page.goto(server.origin);
  await send("sales <img src=x onerror=alert(1)>");
  await answer("March was the best month.");
  await send("search");
  await page.getByRole("link", { name: "The oldest pots" }).waitFor();
  await send("flaky");
  await answer("Here is the whole answer.");
  assert.doesNotMatch(await page.locator("main").innerText(), /first try/);

  await send("refund and time");
  await page.getByRole("button", { name: "Approve", disabled: false }).waitFor();
  await server.restart();
  await page.reload();
  await press("Approve");
  await answer("Order 7 is refunded. Europe/Oslo");

  page.once("dialog", (dialog) => dialog.accept("sales again"));
  await press("Edit");
  await answer("March was the best month.");
  const count = (css) => page.locator(css).count();
  assert.deepEqual([await count("article"), await count("meter"), await count("img")], [8, 6, 0]);
  assert.deepEqual([errors, server.refunds], [[], 1]);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });
});
