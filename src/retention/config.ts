// `.runstore/config.jsonc`, which people edit: { "retention": { "maxKeep": 100 } }
import { applyEdits, findNodeAtLocation, modify, parseTree, stripComments } from "jsonc-parser";
import { syncFolder } from "../disk/folders.js";
import { type Content, type NoContent, readFile } from "../disk/read.js";
import { permissionsOf } from "../disk/write.js";
import { commit } from "../lock/fence.js";
import { underLock } from "../lock/take.js";
import { checkNotAborted, isStoreError, quote, RunStoreError } from "../model/errors.js";
import { decode, isRecord } from "../model/json.js";
import { NOT_UTF8, parseJsonc } from "../model/jsonc.js";
import { ownPath, type Root } from "../model/layout.js";
import { KIB } from "../model/limits.js";
import { checkKeys, checkOptions, type WaitOptions } from "../model/options.js";
import { checkRetention, RETENTION_FIELDS, type Retention } from "../model/retention.js";
import { keepCopy, setAside } from "../runs/aside.js";
import { listRoot, prepareToWrite, type Site, syncRoot, waitFor } from "../runs/site.js";
import type { Op } from "../sys/op.js";
import { openThrottle } from "./throttle.js";

const MAX_CONFIG_BYTES = 256 * KIB;
const HEAD = "// The settings of this run store. Every process that opens it follows them.\n";

export const configPath = (at: Root): string => ownPath(at, "config.jsonc");

type Parsed = { policy: Retention | undefined; flaw?: undefined } | { policy?: undefined; flaw: string };

function parseConfig(bytes: Uint8Array): Parsed {
  const parsed = parseJsonc(bytes);
  if (!parsed.ok) {
    const isBlank = parsed.detail !== NOT_UTF8 && stripComments(decode(bytes)).trim() === "";
    return isBlank ? { policy: undefined } : { flaw: parsed.detail };
  }
  const config = parsed.value;
  const misplaced = RETENTION_FIELDS.find((field) => isRecord(config) && field in config);
  if (misplaced) return { flaw: `${quote(misplaced)} belongs inside "retention": { ... }` };
  try {
    checkKeys("the file", config, ["retention"]);
    const { retention } = config as { retention?: unknown };
    if (retention === undefined || retention === null) return { policy: undefined };
    // Null stands for a field that is left out.
    if (isRecord(retention)) for (const field of RETENTION_FIELDS) retention[field] ??= undefined;
    return { policy: checkRetention(retention, "retention") };
  } catch (error) {
    if (isStoreError(error, "INVALID_ARGUMENT")) return { flaw: error.message };
    throw error;
  }
}

function interpret(content: Content | NoContent): Parsed {
  if (content === "missing") return { policy: undefined };
  if (content === "not-a-file") return { flaw: "it is not a regular file" };
  return content === "too-large" ? { flaw: `it is over ${MAX_CONFIG_BYTES / KIB} KiB` } : parseConfig(content.bytes);
}

const describeFlaw = (path: string, flaw: string): string => `the settings in ${quote(path)} cannot be used: ${flaw}`;

export function* getRetention(site: Site, options: WaitOptions = {}): Op<Retention | undefined> {
  checkOptions(options);
  checkNotAborted(options.signal);
  if (!(yield* listRoot(site)).hasOwn) return undefined;
  const path = configPath(site);
  const { policy, flaw } = interpret(yield* readFile(path, MAX_CONFIG_BYTES));
  if (flaw === undefined) return policy;
  const message = `${describeFlaw(path, flaw)}; no run is removed by policy until the file is corrected`;
  throw new RunStoreError("CONFIG_INVALID", message, { path });
}

/** The text with its policy replaced and every comment where it was, or undefined if that cannot be had. */
function edit(bytes: Uint8Array, policy: Retention): Buffer | undefined {
  const parsed = parseJsonc(bytes);
  if (!parsed.ok) return parseConfig(bytes).flaw ? undefined : Buffer.from(`${decode(bytes)}\n${bodyOf(policy)}`);
  if (!isRecord(parsed.value)) return undefined;
  let text = decode(bytes);
  // A key that is added last would take over the comment that ends the line before it.
  const options = { formattingOptions: { insertSpaces: true, tabSize: 2 }, getInsertionIndex: () => 0 };
  const set = (value: unknown, ...keys: string[]): void => {
    text = applyEdits(text, modify(text, ["retention", ...keys], value, options));
  };
  const old = parsed.value.retention;
  const tree = parseTree(text);
  const node = tree && findNodeAtLocation(tree, ["retention"]);
  const oldText = node ? text.slice(node.offset, node.offset + node.length) : "";
  if (!isRecord(old) || stripComments(oldText) === oldText) set(policy);
  else {
    // Removing a key would take its neighbours' comments along.
    for (const field of RETENTION_FIELDS) {
      const value = policy[field] ?? null;
      if (JSON.stringify(value) !== JSON.stringify(old[field] ?? null)) set(value, field);
    }
  }
  const edited = Buffer.from(text);
  const fits = edited.length <= MAX_CONFIG_BYTES;
  return fits && JSON.stringify(parseConfig(edited).policy) === JSON.stringify(policy) ? edited : undefined;
}

const bodyOf = (retention: Retention): string => `${JSON.stringify({ retention }, null, 2)}\n`;

/** A file that cannot be edited safely is written anew, and the old one is kept in `.runstore/damaged`. */
export function* setRetention(site: Site, value: unknown, options: WaitOptions = {}): Op<void> {
  const policy = checkRetention(value);
  checkOptions(options);
  checkNotAborted(options.signal);
  yield* prepareToWrite(site);
  const path = configPath(site);
  yield* underLock(`${path}.lock`, waitFor(site, options), function* (lock) {
    const content = yield* readFile(path, MAX_CONFIG_BYTES);
    const old = typeof content === "string" ? undefined : content;
    const edited = old && edit(old.bytes, policy);
    if (!edited && content !== "missing") {
      const message = describeFlaw(path, interpret(content).flaw ?? "they cannot be edited in place");
      const problem = { code: "CONFIG_INVALID", message, path } as const;
      // With no file for a moment, the drop-in would delete by its defaults.
      yield* old ? keepCopy(site, problem, old.bytes) : setAside(site, problem);
    }
    const writing = { durable: site.durable, permissions: permissionsOf(old?.stat) };
    yield* commit(lock, path, edited ?? Buffer.from(HEAD + bodyOf(policy)), writing);
    if (site.durable) {
      yield* syncFolder(ownPath(site));
      yield* syncRoot(site);
    }
  });
  yield* openThrottle(site);
}
