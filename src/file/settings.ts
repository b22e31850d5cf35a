// Settings that bind every process of a store, each in a file `.runstore/settings/<name>.json` that is replaced whole
// under its own lock. The retention policy lies beside them in `config.jsonc`, which people edit and commit.

import { parseJsonc } from "../core/data/jsonc.js";
import { isStoreError, MIB, quote, RunStoreError, type WaitOptions } from "../core/index.js";
import { type Context, ensureDurableFolder, hasMetaFolder, lockWait, prepareToWrite } from "./context.js";
import { bumpMtime, createFile, isSameVersion, readFile, syncName } from "./fs/index.js";
import { metaPath, type Root } from "./layout.js";
import { commitWith, underLock } from "./lock/index.js";
import { type Op, type Stat, sys } from "./sys/index.js";

export const SETTINGS_FOLDER = "settings";
const MAX_SETTING_BYTES = 16 * MIB;

export interface Setting<T> {
  readonly name: string;
  /** Gets undefined if nothing is stored. Throws INVALID_ARGUMENT if the JSON is not a value of this setting. */
  parse(json: unknown): T;
}

const caches = new WeakMap<Context, Map<Setting<unknown>, { stat: Stat | undefined; value: unknown }>>();

export const settingPath = (at: Root, { name }: Setting<unknown>): string =>
  metaPath(at, SETTINGS_FOLDER, `${name}.json`);

/** While the file is unchanged, this costs one `lstat` and gives the same object. Damage throws CONFIG_INVALID. */
export function* readSetting<T>(store: Context, setting: Setting<T>): Op<T> {
  const cache = caches.get(store) ?? new Map();
  caches.set(store, cache);
  const stat = yield* sys.lstat(settingPath(store, setting));
  const cached = cache.get(setting);
  if (cached && isSameVersion(stat, cached.stat)) return cached.value;
  const value = yield* readAfresh(store, setting);
  cache.set(setting, { stat, value });
  return value;
}

function* readAfresh<T>(store: Context, setting: Setting<T>): Op<T> {
  const path = settingPath(store, setting);
  const damaged = (detail: string) =>
    new RunStoreError("CONFIG_INVALID", `${quote(path)} cannot be used: ${detail}; correct or delete it`, { path });
  const content = (yield* hasMetaFolder(store, SETTINGS_FOLDER)) ? yield* readFile(path, MAX_SETTING_BYTES) : "missing";
  if (content === "missing") return setting.parse(undefined);
  if (typeof content === "string")
    throw damaged(content === "too-large" ? "it is too large" : "it is not a regular file");
  const parsed = parseJsonc(content.bytes);
  if (!parsed.ok) throw damaged(parsed.detail);
  try {
    return setting.parse(parsed.value);
  } catch (error) {
    throw isStoreError(error, "INVALID_ARGUMENT") ? damaged(error.message) : error;
  }
}

/**
 * Stores what `change` makes of the value, unless it returns that very value. A setting's lock is taken before any lock
 * of a key or a run, so `change` may write runs.
 */
export function* changeSetting<T>(
  store: Context,
  setting: Setting<T>,
  wait: WaitOptions,
  change: (old: T) => Op<T>,
): Op<T> {
  yield* prepareToWrite(store);
  yield* ensureDurableFolder(store, SETTINGS_FOLDER);
  const path = settingPath(store, setting);
  return yield* underLock(`${path}.lock`, lockWait(store, wait), function* (lock) {
    const old = yield* readAfresh(store, setting);
    const next = yield* change(old);
    if (next === old) return old;
    const bytes = Buffer.from(`${JSON.stringify(next, null, 2)}\n`);
    if (bytes.length > MAX_SETTING_BYTES) {
      const message = `the ${setting.name} would take more than ${MAX_SETTING_BYTES / MIB} MiB`;
      throw new RunStoreError("LIMIT_EXCEEDED", message, { path });
    }
    const replaced = yield* sys.lstat(path);
    yield* commitWith(lock, path, function* (stage) {
      // Synced in every mode: a file that a power cut left empty would stop all who read it.
      yield* createFile(stage, bytes, { durable: true });
      if (replaced) yield* bumpMtime(stage, [replaced]);
    });
    if (store.durable) yield* syncName(path);
    return next;
  });
}
