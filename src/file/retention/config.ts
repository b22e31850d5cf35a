// `.runstore/config.jsonc`, which people edit: { "retention": { "maxKeep": 100 } }

import { applyEdits, findNodeAtLocation, modify, parseTree, stripComments } from "jsonc-parser";
import { decode, isRecord } from "../../core/data/json.js";
import { NOT_UTF8, parseJsonc } from "../../core/data/jsonc.js";
import { checkKeys, isStoreError, KIB, quote, RunStoreError, type WaitOptions } from "../../core/index.js";
import { checkRetention, RETENTION_FIELDS, type Retention } from "../../core/retention/policy.js";
import { type Context, listRoot, lockWait, prepareToWrite, syncRoot } from "../context.js";
import { type Content, discard, type NoContent, permissionsOf, readFile, syncName } from "../fs/index.js";
import { metaPath, type Root } from "../layout.js";
import { commit, underLock } from "../lock/index.js";
import { quarantine, quarantineCopy } from "../runs/quarantine.js";
import type { Op } from "../sys/index.js";

const MAX_CONFIG_BYTES = 256 * KIB;
const HEAD = "// The settings of this run store. Every process that opens it follows them.\n";

export const configPath = (at: Root): string => metaPath(at, "config.jsonc");
/** An empty file, whose time says when the last automatic sweep began. */
export const sweptPath = (at: Root): string => metaPath(at, "swept");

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

export function* getRetention(store: Context): Op<Retention | undefined> {
  if (!(yield* listRoot(store)).hasMeta) return undefined;
  const path = configPath(store);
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
export function* setRetention(store: Context, policy: Retention, options: WaitOptions): Op<void> {
  yield* prepareToWrite(store);
  const path = configPath(store);
  yield* underLock(`${path}.lock`, lockWait(store, options), function* (lock) {
    const content = yield* readFile(path, MAX_CONFIG_BYTES);
    const old = typeof content === "string" ? undefined : content;
    const edited = old && edit(old.bytes, policy);
    if (!edited && content !== "missing") {
      const message = describeFlaw(path, interpret(content).flaw ?? "they cannot be edited in place");
      const problem = { code: "CONFIG_INVALID", message, path } as const;
      // With no file for a moment, the drop-in would delete by its defaults.
      yield* old ? quarantineCopy(store, problem, old.bytes) : quarantine(store, problem);
    }
    const writing = { durable: store.durable, permissions: permissionsOf(old?.stat) };
    yield* commit(lock, path, edited ?? Buffer.from(HEAD + bodyOf(policy)), writing);
    if (store.durable) {
      yield* syncName(path);
      yield* syncRoot(store);
    }
  });
  // The next write applies the new policy.
  yield* discard(sweptPath(store));
}
