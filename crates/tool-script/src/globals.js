// Defines a script's globals. The engine evaluates this file, and calls the function with its `Host`.

/**
 * The functions of `host.rs`.
 * @typedef {object} Host
 * @property {number} startedAt
 * @property {string[]} toolNames
 * @property {(name: string, json: string) => number} call
 * @property {(name: string) => string} describe
 * @property {(line: string) => void} print
 * @property {(mediaType: string, base64: string) => void} showImage
 * @property {(key: string) => string | undefined} load
 * @property {(key: string, json: string | undefined) => void} store
 * @property {() => number} random
 */

/**
 * What `vm.rs` drives the script with.
 * @typedef {object} Controls
 * @property {(body: () => Promise<unknown>) => Promise<void>} run
 * @property {(index: number, isError: boolean, text: string, at: number) => void} settle
 */

/** @type {(host: Host) => Controls} */
(function (host) {
  "use strict";
  const { parse, stringify, rawJSON } = /** @type {JSON & {rawJSON(text: string): object}} */ (JSON);

  // ---- JSON. Ids often have 64 bits, which a number would round, so those travel as BigInts.

  /** @type {(value: unknown) => boolean} */
  const mayBeRounded = (value) =>
    typeof value === "number" && !Number.isSafeInteger(value) && Number.isInteger(value) &&
    Math.abs(value) <= 2 ** 64;

  /** @type {(json: string) => any} */
  function fromJson(json) {
    /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
    const revive = (_, value, { source = "" } = {}) =>
      mayBeRounded(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
    // A string has no numbers, and is often a whole file.
    return json[0] !== '"' && /[:,[]-?\d{16}/.test(json) ? parse(json, revive) : parse(json);
  }

  /** @type {(key: string, value: unknown) => unknown} */
  function toPlain(_, value) {
    if (typeof value === "bigint") return rawJSON(String(value));
    if (value instanceof Error) return String(value);
    if (value instanceof Map) return Object.fromEntries(value);
    return value instanceof Set ? [...value] : value;
  }

  /**
   * Refuses what JSON would silently turn into another value.
   * @type {(key: string, value: unknown) => unknown}
   */
  function toArgument(key, value) {
    if (value instanceof Promise) throw new TypeError(`\`${key}\` is a promise. Await it first`);
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new TypeError(`\`${key}\` is ${value}`);
    }
    if (mayBeRounded(value)) {
      throw new TypeError(
        `\`${key}\` is ${value}, which may have been rounded. Pass a BigInt. To read one, use ` +
          "JSON.parse(text, (key, value, { source }) => key == 'id' ? BigInt(source) : value)",
      );
    }
    return toPlain(key, value);
  }

  /** @type {(value: unknown) => string} */
  function toText(value) {
    const isData = typeof value === "object" && !(value instanceof Error || value instanceof Promise);
    return (isData ? stringify(value, toPlain) : String(value)).toWellFormed();
  }

  // ---- Calls

  /** @type {Map<number, {resolve(value: unknown): void, reject(error: unknown): void, error: Error}>} */
  const waiting = new Map();

  /** @type {(name: string) => (args?: unknown) => Promise<unknown>} */
  const tool = (name) => (args) =>
    new Promise((resolve, reject) => {
      // A free-form tool, such as apply_patch, takes its text alone.
      const json = stringify(typeof args === "string" ? { input: args } : (args ?? {}), toArgument);
      // The error is made now, so that its stack has the line of the call.
      waiting.set(host.call(name, json), { resolve, reject, error: new Error() });
    });

  // An unknown name is a call too, since the router's refusal suggests the right one.
  const tools = new Proxy(Object.fromEntries(host.toolNames.map((name) => [name, tool(name)])), {
    get: (known, name) =>
      typeof name !== "string" || name in known || name === "then" || name === "toJSON"
        ? Reflect.get(known, name)
        : tool(name),
  });

  // A definition is read only on demand, so that the host knows which ones the model may have seen.
  const ALL_TOOLS = host.toolNames.map((name) => ({
    name,
    get description() {
      return parse(host.describe(name)).description;
    },
    get parameters() {
      return parse(host.describe(name)).parameters;
    },
  }));

  // ---- Output and stored values

  /** @type {(...values: unknown[]) => void} */
  const text = (...values) => host.print(values.map(toText).join(" "));

  /** @type {(value: any) => void} */
  function image(value) {
    const block = value?.content?.find((/** @type {any} */ it) => it.type === "image") ?? value;
    const url = /^data:([^;,]+);base64,/.exec(block?.image_url ?? block);
    if (url) return host.showImage(url[1], url.input.slice(url[0].length));
    if (typeof block?.data !== "string" || typeof block.mimeType !== "string") {
      throw new TypeError("image() takes {data, mimeType}, a result with an image, or a data: URL");
    }
    host.showImage(block.mimeType, block.data);
  }

  /** @type {(key: unknown, value: unknown) => void} */
  const store = (key, value) => host.store(toText(key), stringify(value, toPlain));

  /** @type {(key: unknown) => unknown} */
  function load(key) {
    const json = host.load(toText(key));
    return json === undefined ? undefined : fromJson(json);
  }

  // ---- Time. It advances only when a result arrives, and its zone is UTC on every machine.

  let now = host.startedAt;
  const RealDate = Date;
  /** @type {Record<string, any>} */
  const dateMethods = RealDate.prototype;
  for (const name of Object.getOwnPropertyNames(dateMethods)) {
    if (/^[gs]etUTC/.test(name)) dateMethods[name.replace("UTC", "")] = dateMethods[name];
    if (/^to(Locale)?(Date|Time)?String$/.test(name)) dateMethods[name] = dateMethods.toUTCString;
  }
  dateMethods.getTimezoneOffset = () => 0;
  delete dateMethods.getYear;
  delete dateMethods.setYear;

  /** @type {(text: unknown) => number} */
  function parseDate(text) {
    const date = String(text).trim();
    // The text names a zone or an offset, or it is a bare date, which is read as UTC already.
    const hasZone = /(Z|GMT|UTC?|[ECMP][SD]T|:\d\d(\.\d+)? ?[+-]\d\d(:?\d\d)?)(?![a-z])|^[\d-]+$/i.test(date);
    return RealDate.parse(hasZone ? date : date + (/\dT\d/.test(date) ? "Z" : " UTC"));
  }

  /** @type {(args: any[]) => any} */
  function toTime(args) {
    if (args.length === 0) return now;
    if (args.length > 1) return RealDate.UTC(args[0], ...args.slice(1));
    return typeof args[0] === "string" ? parseDate(args[0]) : args[0];
  }

  Object.assign(RealDate, { now: () => now });
  const ScriptDate = new Proxy(RealDate, {
    apply: () => String(new RealDate(now)),
    construct: (_, args, subclass) => Reflect.construct(RealDate, [toTime(args)], subclass),
    get: (_, name) => (name === "parse" ? parseDate : Reflect.get(RealDate, name)),
  });
  dateMethods.constructor = ScriptDate;

  Math.random = host.random;
  const console = { log: text, info: text, warn: text, error: text, debug: text, table: text, dir: text };
  Object.assign(globalThis, { tools, ALL_TOOLS, text, image, store, load, console, Date: ScriptDate });

  return {
    async run(body) {
      const value = await body();
      if (value !== undefined) text(value);
    },
    settle(index, isError, text, at) {
      now = Math.max(now, at);
      const call = waiting.get(index);
      waiting.delete(index);
      if (isError) call?.reject(Object.assign(call.error, { message: text }));
      else call?.resolve(fromJson(text));
    },
  };
});
