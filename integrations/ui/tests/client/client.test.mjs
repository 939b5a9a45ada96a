// Drives the example with the real client from npm.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Server, ai, outline, retry, version } from "./support.mjs";

const THOUGHT = "reasoning I can help with that.";
const REFUND = '{"order":7,"reason":"It came in two pieces."}';
const STORY = `text ${"A vase stood on a shelf. ".repeat(20)}The end.`;
const DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

/** Checks that a reload shows what the client has, and that the AI SDK takes those messages as valid. */
async function assertSameAfterReload(server, chat) {
  const { messages } = await server.page();
  await ai.validateUIMessages({ messages });
  const describe = (message) => [message.id, ...outline(message)];
  assert.deepEqual(messages.map(describe), chat.messages.map(describe));
  const reloaded = await server.open();
  await reloaded.resumeStream();
  assert.deepEqual(reloaded.messages.map(describe), chat.messages.map(describe));
  assert.deepEqual([reloaded.ranInBrowser, reloaded.error], [[], undefined]);
}

test("reasoning, a call, a chart, a file, a search and its citation", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  const files = [{ type: "file", mediaType: "image/png", filename: "dot.png", url: `data:image/png;base64,${DOT}` }];
  await chat.sendMessage({ text: "sales", files });
  assert.deepEqual(outline(chat.lastMessage), [
    THOUGHT,
    "tool-sales output-available {} March was the best month.",
    'data-chart [["Jan",12],["Feb",19],["Mar",31]]',
    "text March was the best month.",
  ]);
  await chat.sendMessage({ text: "search" });
  assert.deepEqual(outline(chat.lastMessage), [
    THOUGHT,
    'tool-web_search output-available {"query":"oldest vase"}',
    "text People have made pots for thousands of years.",
    "source-url https://museum.example/pots",
  ]);
  assert.deepEqual(chat.ranInBrowser, []);
  await assertSameAfterReload(server, chat);
});

test("arguments stream, and an approval survives a kill of the server", async (t) => {
  const server = await Server.start(t);
  const first = await server.open();
  first.sendMessage({ text: "refund" });
  await first.until(() => first.lastMessage?.parts.some((part) => part.input?.reason === "It came "));
  await first.untilStatus("paused");
  assert.deepEqual(outline(first.lastMessage), [THOUGHT, `tool-refund approval-requested ${REFUND}`]);

  await server.restart();
  const second = await server.open();
  await second.answer(true);
  await second.untilStatus("complete");
  assert.equal(second.text, "text Order 7 is refunded.");
  await assertSameAfterReload(server, second);

  // The first tab still shows the approval.
  await first.answer(true);
  await first.until(() => first.error);
  assert.match(first.error.message, /nothing in this request is waiting/);
  await server.restart();
  assert.equal(server.refunds, 1);
});

test("a denial reaches the model with its reason", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  await chat.sendMessage({ text: "refund" });
  await chat.answer(false);
  await chat.untilStatus("complete");
  assert.equal(outline(chat.lastMessage)[1], `tool-refund output-denied ${REFUND}`);
  assert.match(chat.text, /refused it. Their reason: Keep it./);
  await assertSameAfterReload(server, chat);
  assert.equal(server.refunds, 0);
});

for (const text of ["time", "time sales", "sales time", "time refund", "refund time", "refund sales time"]) {
  test(`each call runs once, in its place, for "${text}"`, async (t) => {
    const server = await Server.start(t);
    const chat = await server.open();
    await chat.sendMessage({ text });
    if (text.includes("refund")) await chat.answer(true);
    await chat.untilStatus("complete");
    const results = { time: "Europe/Oslo.", sales: "March was the best month.", refund: "Order 7 is refunded." };
    assert.equal(chat.text, `text ${text.split(" ").map((word) => results[word]).join(" ")}`);
    assert.deepEqual(chat.ranInBrowser, ["time_zone"]);
    await assertSameAfterReload(server, chat);
  });
}

test("a turn goes on without its client, which can reconnect during it and after it", async (t) => {
  const server = await Server.start(t);
  const [chat, late] = [await server.open(), await server.open()];
  chat.sendMessage({ text: "story" });
  await chat.until(() => chat.text.includes("shelf"));
  await chat.stop();
  await late.sendMessage({ text: "sales" });
  assert.match(late.error.message, /still answering/);

  const reloaded = await server.open();
  await reloaded.resumeStream();
  assert.equal(reloaded.text, STORY);
  assert.notEqual(chat.text, STORY);
  await chat.resumeStream();
  assert.deepEqual([chat.messages.length, chat.text], [2, STORY]);
});

test("a turn that a kill interrupts goes on when its client reconnects", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  const sending = chat.sendMessage({ text: "story" });
  await chat.until(() => chat.text.includes("shelf"));
  await server.restart();
  await sending;
  await chat.resumeStream();
  assert.deepEqual([chat.messages.length, outline(chat.lastMessage)], [2, [THOUGHT, STORY]]);
});

test("stopping keeps the text so far", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  chat.sendMessage({ text: "story" });
  await chat.until(() => chat.text.includes("shelf"));
  await fetch(`${server.api()}/c1/stop`, { method: "POST" });
  await chat.untilStatus("cancelled");
  const { messages } = await server.page();
  assert.deepEqual(outline(messages[1]), [chat.text]);
  await chat.sendMessage({ text: "sales" });
  assert.equal(chat.text, "text March was the best month.");
});

test("the Retry button keeps a finished answer, and writes a stopped one again", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  await chat.sendMessage({ text: "sales" });
  await server.stop();
  await chat.sendMessage({ text: "lost" });
  await server.start();
  await retry(server, chat);
  assert.deepEqual([chat.messages.length, chat.lastMessage.id], [2, "1.1"]);

  chat.sendMessage({ text: "story" });
  await chat.until(() => chat.text.includes("shelf"));
  await fetch(`${server.api()}/c1/stop`, { method: "POST" });
  await chat.untilStatus("cancelled");
  await retry(server, chat);
  assert.deepEqual([chat.messages.length, chat.text], [4, STORY]);
});

test("a retried stream does not show its text twice", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  const sending = chat.sendMessage({ text: "flaky" });
  await chat.until(() => chat.text.includes("first"));
  await sending;
  assert.deepEqual(outline(chat.lastMessage), [THOUGHT, "text Here is the whole answer."]);
  assert.equal(JSON.stringify(chat.messages).includes("first try"), version === "6");
  await assertSameAfterReload(server, chat);
});

test("editing and regenerating go by ids, also after a restart", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  for (const text of ["hello", "sales", "search"]) await chat.sendMessage({ text });
  await server.restart("SIGINT");
  await chat.sendMessage({ text: "time", messageId: chat.messages[2].id });
  await chat.untilStatus("complete");
  assert.deepEqual([chat.messages.length, chat.text], [4, "text Europe/Oslo."]);
  await assertSameAfterReload(server, chat);

  const [prompt, reply] = chat.messages.map(({ id }) => id);
  await chat.regenerate({ messageId: reply });
  await chat.regenerate();
  assert.deepEqual([chat.messages.length, chat.messages[0].id], [2, prompt]);
  await assertSameAfterReload(server, chat);
});

test("pages go back by id, and another tenant sees none of them", async (t) => {
  const server = await Server.start(t);
  const chat = await server.open();
  for (const text of ["one", "two"]) await chat.sendMessage({ text });
  const last = await server.page("?limit=3");
  const first = await server.page(`?limit=3&before=${last.messages[0].id}`);
  assert.deepEqual([last.hasMore, first.hasMore], [true, false]);
  assert.deepEqual([...first.messages, ...last.messages].map(({ id }) => id), chat.messages.map(({ id }) => id));
  chat.setMessages(last.messages);
  await chat.regenerate({ messageId: last.messages[0].id });
  assert.deepEqual([chat.error, (await server.page()).messages.length], [undefined, 2]);
  assert.deepEqual(await server.page("", "Shop"), { messages: [], hasMore: false });
});
