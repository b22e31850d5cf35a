import { asyncStore } from "../api/async-store.js";
import { Lifetime } from "../api/lifetime.js";
import type { AnyMessages } from "../api/payloads.js";
import { syncStore } from "../api/sync-store.js";
import type { FileRunStore, FileRunStoreSync, StoreOptions } from "../api/types.js";
import { callSync, checkKeys, checkPath, checkSettings, quote, RunStoreError, SETTINGS } from "../core/index.js";
import { EVERY_RUN } from "../core/runs/query.js";
import type { Run } from "../core/runs/run.js";
import { asyncFileBackend } from "./async-backend.js";
import { fileBackend } from "./backend.js";
import { listRoot } from "./context.js";
import { createStore } from "./create.js";
import { runAsync, runInPool } from "./drivers/async.js";
import { fileWatching } from "./drivers/change-notifier.js";
import { betweenCalls, noteSyncStore, runSync } from "./drivers/sync.js";
import { namesIn } from "./fs/index.js";
import { RunIndex } from "./index/run-index.js";
import { INDEX_NAME } from "./layout.js";
import type { Store } from "./store.js";
import { type Op, sys } from "./sys/index.js";
import { workspaceMethods } from "./workspaces/methods.js";

/** Creates nothing: the folder is made by the first write. */
function* open(dir: unknown, options: StoreOptions): Op<Store> {
  checkKeys("options", options, SETTINGS);
  const root = checkPath("the runs folder", dir);
  const settings = checkSettings(options);
  const store = createStore(root, { ...settings, warn: (warning) => betweenCalls(() => settings.warn(warning)) });
  const kind = (yield* sys.lstat(store.root))?.kind;
  if (kind === "file" || kind === "other") {
    throw new RunStoreError("INVALID_ARGUMENT", `${quote(store.root)} is not a folder`, { path: store.root });
  }
  if (options.mustExist) yield* requireStore(store);
  return store;
}

/** Opens the store in `runsDir`. No call on it blocks the event loop on a lock, a sync or a large file. */
export async function openStore<R extends Run = Run, E extends object = object, M extends object = AnyMessages>(
  runsDir: string,
  options: StoreOptions = {},
): Promise<FileRunStore<R, E, M>> {
  const lifetime = new Lifetime();
  const run = options?.io === "pool" ? runInPool : runAsync;
  const store = await lifetime.call("openStore", undefined, () => run(open(runsDir, options)));
  const methods: FileRunStore = {
    ...asyncStore(asyncFileBackend(store, run), lifetime),
    ...workspaceMethods<"async">(store, run, lifetime.call),
    dir: store.root,
  };
  // The store does not check the fields that a caller's type adds.
  return methods as unknown as FileRunStore<R, E, M>;
}

/** Opens the store in `runsDir`. Its calls return their results, and block the thread while they wait for a lock. */
export function openStoreSync<R extends Run = Run, E extends object = object, M extends object = AnyMessages>(
  runsDir: string,
  options: StoreOptions = {},
): FileRunStoreSync<R, E, M> {
  const store = callSync("openStoreSync", undefined, () => runSync(open(runsDir, options)));
  noteSyncStore();
  const { methods, call } = syncStore(fileBackend<"sync">(store, { run: runSync, ...fileWatching }));
  const all: FileRunStoreSync = { ...methods, ...workspaceMethods<"sync">(store, runSync, call), dir: store.root };
  return all as unknown as FileRunStoreSync<R, E, M>;
}

/** In a folder that is not a store, a repair would take other people's JSON files for damaged runs. */
function* requireStore(store: Store): Op<void> {
  const { root: path } = store;
  const { exists, hasMeta } = yield* listRoot(store);
  if (!exists) throw new RunStoreError("STORE_NOT_FOUND", `there is no store at ${quote(path)}`, { path });
  if (hasMeta) return;
  const names = yield* namesIn(path);
  if (names.length === 0 || names.includes(INDEX_NAME)) return;
  const looking = new RunIndex({ ...store, readOnly: true, warn: () => undefined });
  if ((yield* looking.select(EVERY_RUN, 1, {})).length > 0) return;
  throw new RunStoreError("INVALID_ARGUMENT", `${quote(path)} is not a store: it holds other files, and no runs`, {
    path,
  });
}
