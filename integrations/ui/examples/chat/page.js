// The example's page. It reads the UI message stream itself, so that the example needs nothing from npm.
// In your own page, the AI SDK's `useChat` takes the place of everything but the rendering.

/** @typedef {Record<string, any>} Part */
/** @typedef {{ id: string, role: string, parts: Part[], metadata?: { status: string } }} Message */

const chatId = location.hash.slice(1) || crypto.randomUUID();
location.hash = chatId;

/** @type {Message[]} */
let messages = [];
let isStreaming = false;

const find = (/** @type {string} */ css) => /** @type {HTMLInputElement} */ (document.querySelector(css));

/** @type {(tag: string, properties?: object, ...children: (Node | string)[]) => HTMLElement} */
function element(tag, properties, ...children) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...children);
  return created;
}

/** @type {(label: string, onclick: () => void) => HTMLElement} */
const button = (label, onclick) => element("button", { onclick, disabled: isStreaming }, label);

/** @type {(part: Part) => HTMLElement[]} */
function renderPart(part) {
  switch (part.type) {
    case "text":
    case "reasoning":
      return [element("p", { className: part.type }, part.text)];
    case "file":
      return [element("p", {}, `📎 ${part.filename}`)];
    case "source-url":
      return [element("a", { href: part.url, rel: "noreferrer" }, part.title || part.url)];
    case "data-chart":
      return part.data.map((/** @type {[string, number]} */ [month, value]) =>
        element("label", {}, month, element("meter", { value, max: 40 })),
      );
    default:
      return part.type.startsWith("tool-") ? [renderCall(part)] : [];
  }
}

/** @type {(call: Part) => HTMLElement} */
function renderCall(call) {
  const input = call.rawInput ?? JSON.stringify(call.input);
  const outcome = call.state === "output-denied" ? "denied" : (call.errorText ?? call.output ?? "");
  const view = element("p", { className: "tool" }, `${call.type.slice("tool-".length)} ${input}\n${outcome}`);
  // A later message abandons an approval, so only the last message's can be answered.
  if (call.state === "approval-requested" && messages.at(-1)?.parts.includes(call)) {
    const respond = (/** @type {boolean} */ approved) => () => {
      Object.assign(call, { state: "approval-responded", approval: { id: call.approval.id, approved } });
      answerWhenReady();
    };
    view.append(button("Approve", respond(true)), button("Deny", respond(false)));
  }
  return view;
}

/** @type {(message: Message) => HTMLElement} */
function renderMessage(message) {
  const status = message.metadata?.status.replace("_", " ") ?? "complete";
  const action = message.role === "user" ? button("Edit", () => edit(message)) : button("Regenerate", () => regenerate(message));
  const footer = element("p", { className: "status" }, action, status === "complete" ? "" : status);
  return element("article", { className: message.role }, ...message.parts.flatMap(renderPart), footer);
}

function render() {
  find("main").replaceChildren(...messages.map(renderMessage));
  find("#send").hidden = isStreaming;
  find("#stop").hidden = !isStreaming;
}

/** Applies one chunk to the assistant's message. @type {(message: Message, chunk: Part) => void} */
function apply(message, chunk) {
  const { parts } = message;
  const call = parts.findLast((part) => chunk.toolCallId && part.toolCallId === chunk.toolCallId);
  const updateCall = (/** @type {Part} */ fields) => {
    const part = Object.assign(call ?? {}, { rawInput: undefined, errorText: undefined, providerExecuted: chunk.providerExecuted }, fields);
    if (!call) parts.push({ type: `tool-${chunk.toolName}`, toolCallId: chunk.toolCallId, ...part });
  };
  const input = () => call?.input ?? JSON.parse(call?.rawInput ?? "{}");
  /** @type {Record<string, () => unknown>} */
  const handlers = {
    "start-step": () => parts.push({ type: "step-start" }),
    "reset-step": () => parts.splice(parts.findLastIndex((part) => part.type === "step-start") + 1),
    "text-start": () => parts.push({ type: "text", text: "" }),
    "reasoning-start": () => parts.push({ type: "reasoning", text: "" }),
    "text-delta": () => (parts[parts.length - 1].text += chunk.delta),
    "reasoning-delta": () => (parts[parts.length - 1].text += chunk.delta),
    "source-url": () => parts.push(chunk),
    "data-chart": () => parts.push(chunk),
    "tool-input-start": () => updateCall({ state: "input-streaming", input: undefined, rawInput: "" }),
    "tool-input-delta": () => updateCall({ rawInput: call?.rawInput + chunk.inputTextDelta }),
    "tool-input-available": () => updateCall({ state: "input-available", input: chunk.input, isOurs: !chunk.providerExecuted }),
    "tool-approval-request": () => updateCall({ state: "approval-requested", input: input(), approval: { id: chunk.approvalId } }),
    "tool-output-available": () => updateCall({ state: "output-available", input: input(), output: chunk.output }),
    "tool-output-error": () => updateCall({ state: "output-error", rawInput: call?.rawInput, errorText: chunk.errorText }),
    "tool-output-denied": () => updateCall({ state: "output-denied", input: input() }),
    error: () => (find("#error").textContent = chunk.errorText),
  };
  handlers[chunk.type]?.();
  message.metadata = chunk.messageMetadata ?? message.metadata;
}

/** @type {(response: Response) => AsyncGenerator<Part>} */
async function* chunksOf(response) {
  if (!response.ok) throw new Error(await response.text());
  let unfinished = "";
  for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const events = (unfinished + text).split("\n\n");
    unfinished = events.pop() ?? "";
    yield* events.filter((event) => event.startsWith("data: {")).map((event) => JSON.parse(event.slice("data: ".length)));
  }
}

/** Shows a stream. A replay rebuilds its message from the start. @type {(request: Promise<Response>, isReplay?: boolean) => Promise<void>} */
async function follow(request, isReplay = false) {
  isStreaming = true;
  find("#error").textContent = "";
  render();
  try {
    for await (const chunk of chunksOf(await request)) {
      if (chunk.type === "start" && (isReplay || messages.at(-1)?.id !== chunk.messageId)) {
        messages = messages.filter(({ id }) => id !== chunk.messageId);
        messages.push({ id: chunk.messageId, role: "assistant", parts: [] });
      }
      apply(messages[messages.length - 1], chunk);
      render();
      scrollTo(0, document.body.scrollHeight);
    }
  } catch (error) {
    find("#error").textContent = `${error}`;
  }
  isStreaming = false;
  if (find("#error").textContent) await reload();
  render();
  runBrowserTools();
}

/** @type {(fields?: object) => Promise<void>} */
function post(fields) {
  const body = JSON.stringify({ id: chatId, messages: messages.slice(-2), ...fields });
  return follow(fetch("api/chat", { method: "POST", headers: { "content-type": "application/json" }, body }));
}

function runBrowserTools() {
  const calls = messages.at(-1)?.parts.filter((part) => part.isOurs && part.state === "input-available") ?? [];
  for (const call of calls) {
    Object.assign(call, { state: "output-available", output: Intl.DateTimeFormat().resolvedOptions().timeZone });
  }
  if (calls.length > 0) answerWhenReady();
}

function answerWhenReady() {
  render();
  if (!messages.at(-1)?.parts.some((part) => part.state === "approval-requested")) post();
}

/** @type {(id: string, text: string) => Message} */
const userMessage = (id, text) => ({ id, role: "user", parts: [{ type: "text", text }] });

/** @type {(message: Message) => void} */
function edit(message) {
  const text = prompt("Edit your message", message.parts.at(-1)?.text);
  if (!text) return;
  messages = [...messages.slice(0, messages.indexOf(message)), userMessage(message.id, text)];
  post({ messageId: message.id });
}

/** @type {(message: Message) => void} */
function regenerate(message) {
  messages = messages.slice(0, messages.indexOf(message));
  post({ trigger: "regenerate-message", messageId: message.id });
}

async function loadEarlier() {
  const query = messages.length > 0 ? `?before=${encodeURIComponent(messages[0].id)}` : "";
  const page = await (await fetch(`api/chat/${chatId}${query}`)).json();
  messages = [...page.messages, ...messages];
  find("#earlier").hidden = !page.hasMore;
  render();
}

/** After an error, the page's messages may differ from the chat's. They stay if the server is away. */
async function reload() {
  const page = await fetch(`api/chat/${chatId}`).then((response) => response.json()).catch(() => undefined);
  messages = page?.messages ?? messages;
  find("#earlier").hidden = !page?.hasMore;
}

find("form").onsubmit = (event) => {
  event.preventDefault();
  if (isStreaming) return;
  messages.push(userMessage(crypto.randomUUID(), find("input").value));
  find("input").value = "";
  post();
};
find("#stop").onclick = () => fetch(`api/chat/${chatId}/stop`, { method: "POST" });
find("#earlier").onclick = loadEarlier;

loadEarlier().then(() => follow(fetch(`api/chat/${chatId}/stream`), true));
