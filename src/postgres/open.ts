import { streamChanges, streamRuns } from "../api/change-stream.js";
import { streamEvents } from "../api/event-stream.js";
import { Lifetime } from "../api/lifetime.js";
import { liveRun } from "../api/live-run.js";
import { runIdAmong } from "../api/operations.js";
import type { RunStore, StoreOptions } from "../api/types.js";
import { invalid } from "../model/errors.js";
import type { ReadEventsOptions } from "../model/events.js";
import { MAX_TIMER_MS } from "../model/limits.js";
import type { ClaimOptions } from "../model/live.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import type { Query } from "../model/query.js";
import type { Run } from "../model/run.js";
import { checkSettings, SETTINGS } from "../model/settings.js";
import { publicError } from "../sys/failure.js";
import { claimRun, getOwner, recoverRuns, requestCancel } from "./claims.js";
import { Database } from "./database.js";
import { deleteRun } from "./delete.js";
import { appendEvents, eventSource } from "./events.js";
import { countRuns, getUsage, listRuns, snapshotRuns } from "./list.js";
import { Notices } from "./notices.js";
import { appendOutput, listOutputs, openOutput, readOutput, writeOutput } from "./outputs.js";
import { getRetention, setRetention } from "./policy.js";
import { type PostgresPool, Source } from "./pool.js";
import { loadRun, saveRun, updateRun } from "./runs.js";
import { checkSchemaName } from "./schema.js";
import { Sentry } from "./sentry.js";
import type { Store } from "./store.js";
import { prune } from "./sweep.js";
import { Upkeep } from "./upkeep.js";
import { verify } from "./verify.js";
import { changeSource, waitForRun } from "./watch.js";

/** `signal` and `timeoutMs` are for the opening alone. */
export interface PostgresStoreOptions extends StoreOptions, WaitOptions {
  /** The schema that holds the store, taken letter for letter. It is made if it is missing. The default is `runstore`. */
  schema?: string;
}

type Operation = (store: Store, ...args: unknown[]) => Promise<unknown>;
type Special = "scanRuns" | "claimRun" | "waitForRun" | "watchRuns" | "readEvents" | "close" | symbol;

/** Each takes the store and then the public method's arguments, which it checks itself. */
const OPERATIONS = {
  saveRun,
  loadRun,
  updateRun,
  deleteRun,
  getRetention,
  setRetention,
  prune,
  verify,
  listRuns,
  countRuns,
  getUsage,
  getOwner,
  requestCancel,
  recoverRuns,
  writeOutput,
  appendOutput,
  readOutput,
  openOutput,
  listOutputs,
  appendEvents,
} satisfies Record<Exclude<keyof RunStore, Special>, unknown>;

async function open(urlOrPool: unknown, options: PostgresStoreOptions): Promise<Store> {
  checkOptions(options, [...SETTINGS, "schema"]);
  const settings = checkSettings(options);
  if (settings.leaseMs === 0 || settings.leaseMs > MAX_TIMER_MS) {
    throw invalid(
      "locks.leaseMs",
      `1 to ${MAX_TIMER_MS}, since only a lease shows that an owner has died`,
      settings.leaseMs,
    );
  }
  const { schema = "runstore" } = options;
  const name = checkSchemaName(schema);
  const db = new Database(await Source.open(urlOrPool), name, settings);
  try {
    await db.open(options);
  } catch (error) {
    await db.source.close();
    throw error;
  }
  const notices = new Notices(db);
  return { key: crypto.randomUUID(), db, notices, sentry: new Sentry(db, notices), upkeep: new Upkeep() };
}

/** Releases every claim, even if one of them fails. */
async function closeStore({ db, notices, sentry, upkeep }: Store): Promise<void> {
  await upkeep.close();
  const releases = await Promise.allSettled([...sentry.tenants].map((tenant) => tenant.release()));
  await Promise.all([sentry.close(), notices.close()]);
  await db.source.close();
  for (const release of releases) if (release.status === "rejected") throw publicError(release.reason, "close");
}

/** Opens a store that many machines can share. Closing it ends the connections that it made, but not a caller's pool. */
export async function openPostgresStore<R extends Run = Run>(
  urlOrPool: string | PostgresPool,
  options: PostgresStoreOptions = {},
): Promise<RunStore<R>> {
  const lifetime = new Lifetime();
  const store = await lifetime.call("openPostgresStore", undefined, () => open(urlOrPool, options));
  let closing: Promise<void> | undefined;

  function close(): Promise<void> {
    closing ??= lifetime.close().then(() => closeStore(store));
    return closing;
  }

  const methods = Object.entries(OPERATIONS).map(([name, operation]) => [
    name,
    (...args: unknown[]) => lifetime.call(name, runIdAmong(args), () => (operation as Operation)(store, ...args)),
  ]);
  return {
    ...Object.fromEntries(methods),
    scanRuns: (query?: Query) => streamRuns(lifetime, query, () => snapshotRuns(store, query)),
    claimRun: (runId: string, claimOptions?: ClaimOptions) =>
      lifetime.call("claimRun", runId, async () => liveRun(await claimRun(store, runId, claimOptions), lifetime)),
    waitForRun: (runId: string, waitOptions?: WaitOptions) =>
      lifetime.call("waitForRun", runId, () => waitForRun(store, lifetime, runId, waitOptions)),
    watchRuns: (query: Query = {}) =>
      streamChanges(lifetime, query, (selection, span) => changeSource(store, selection, span)),
    readEvents: (runId: string, readOptions: ReadEventsOptions = {}) =>
      streamEvents(lifetime, runId, readOptions, () => eventSource(store, runId, readOptions)),
    close,
    [Symbol.asyncDispose]: close,
  };
}
