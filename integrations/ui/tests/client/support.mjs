// Starts the example, and talks to it with the AI SDK's own chat client. `.ci/ui` runs these tests.

import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** Loads a package from the folder that `.ci/ui` installs them in. */
export const load = createRequire(join(process.env.PACKAGES, "index.js"));
export const version = process.env.AI_SDK;
export const ai = load(`ai${version}`);

export class Server {
  folder = mkdtempSync(join(tmpdir(), "chats-"));
  port = 0;
  /** What the example has printed since it first started, such as its refunds. */
  lines = [];

  static async start(test) {
    const server = new Server();
    test.after(async () => {
      await server.stop();
      rmSync(server.folder, { recursive: true });
    });
    await server.start();
    return server;
  }

  async start() {
    const env = { ...process.env, PORT: this.port, CHAT_FOLDER: this.folder };
    this.process = spawn(process.env.CHAT_EXAMPLE, { env, stdio: ["ignore", "pipe", "inherit"] });
    const output = createInterface(this.process.stdout).on("line", (line) => this.lines.push(line));
    const [greeting] = await once(output, "line");
    this.origin = greeting.replace("Open ", "");
    this.port = new URL(this.origin).port;
  }

  async stop(signal = "SIGKILL") {
    this.process.kill(signal);
    await once(this.process, "close");
  }

  async restart(signal) {
    await this.stop(signal);
    await this.start();
  }

  get refunds() {
    return this.lines.filter((line) => line.startsWith("Refunded")).length;
  }

  api(tenant = "shop") {
    return `${this.origin}/${tenant}/api/chat`;
  }

  async page(query = "", tenant) {
    return (await fetch(`${this.api(tenant)}/c1${query}`)).json();
  }

  /** Opens the chat as a page does that has just been loaded. */
  async open(tenant) {
    return new Chat(this.api(tenant), (await this.page("", tenant)).messages);
  }
}

/** The run on version 6 also covers the default transport, which sends every message. */
const sendsAll = version === "6";
const sendLastTwo = ({ id, trigger, messageId, messages }) => ({ body: { id, trigger, messageId, messages: messages.slice(-2) } });

/** The client, set up as the manual says. */
export class Chat extends ai.AbstractChat {
  constructor(api, messages) {
    const changes = new EventEmitter();
    const changed = (state) => {
      changes.emit("change");
      return state;
    };
    const state = new Proxy(
      {
        status: "ready",
        messages,
        pushMessage: (message) => changed(state.messages.push(structuredClone(message))),
        popMessage: () => changed(state.messages.pop()),
        replaceMessage: (index, message) => changed((state.messages[index] = structuredClone(message))),
        snapshot: (value) => structuredClone(value),
      },
      { set: (target, key, value) => changed(Reflect.set(target, key, value)) },
    );
    super({
      id: "c1",
      state,
      transport: new ai.DefaultChatTransport({ api, prepareSendMessagesRequest: sendsAll ? undefined : sendLastTwo }),
      sendAutomaticallyWhen: (options) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(options) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(options),
      onToolCall: ({ toolCall }) => {
        this.ranInBrowser.push(toolCall.toolName);
        this.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, output: "Europe/Oslo." });
      },
    });
    this.changes = changes;
    this.ranInBrowser = [];
  }

  /** Waits until `condition` holds. It is checked after every change. */
  async until(condition) {
    await new Promise((resolve, reject) => {
      const check = () => {
        if (condition()) resolve();
        else if (this.error) reject(this.error);
        else return;
        this.changes.off("change", check);
      };
      this.changes.on("change", check);
      check();
    });
  }

  untilStatus(status) {
    return this.until(() => this.status === "ready" && this.lastMessage?.metadata?.status === status);
  }

  /** As in `useChat`. */
  setMessages(messages) {
    this.messages = messages;
  }

  answer(approved) {
    const { approval } = this.lastMessage.parts.find((part) => part.state === "approval-requested");
    return this.addToolApprovalResponse({ id: approval.id, approved, reason: "Keep it." });
  }

  get text() {
    return outline(this.lastMessage ?? { parts: [] }).filter((line) => line.startsWith("text")).join("\n");
  }
}

/** Runs the README's `retry`, as it is written there. */
export function retry(server, chat) {
  const [source] = readFileSync(new URL("../../README.md", import.meta.url), "utf8").match(/^async function retry.*?^}/ms);
  const loadMessages = async () => (await server.page()).messages;
  return new Function("chat", "load", "isToolUIPart", `return (${source})()`)(chat, loadMessages, ai.isToolUIPart);
}

/** Returns a line for each part that a page would show. */
export function outline(message) {
  const isWithdrawn = (part) => (part.providerMetadata ?? part.resultProviderMetadata)?.turnstep?.withdrawn;
  const shown = message.parts.filter((part) => part.type !== "step-start" && !isWithdrawn(part));
  return shown.map((part) => {
    const details = part.toolCallId
      ? [part.state, JSON.stringify(part.input), part.output ?? part.errorText]
      : [part.text ?? part.filename ?? part.url ?? JSON.stringify(part.data)];
    return [part.type, ...details].filter(Boolean).join(" ");
  });
}
