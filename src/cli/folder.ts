// A command has its process to itself, so it may block where a server may not. Finding a run takes a look into each
// flow's folder, and a look that blocks costs a fraction of one that goes through Node's thread pool.
import { setImmediate as nextTurn } from "node:timers/promises";
import { hasCode } from "../admin/errors.js";
import { type FileRunStore, openStore, openStoreSync, type StoreOptions } from "../index.js";

/** What a copy does for every run blocks. What can take long does not, so that Ctrl-C is heard. */
export async function openFolder(dir: string, options: StoreOptions): Promise<FileRunStore> {
  const store = await openStore(dir, options);
  const blocking = openStoreSync(dir, { ...options, mustExist: false });
  return {
    ...store,
    async loadRun(runId, wait) {
      // Lets Ctrl-C and the progress bar in.
      await nextTurn();
      return blocking.loadRun(runId, wait);
    },
    async saveRun(run, save) {
      try {
        return blocking.saveRun(run, { ...save, timeoutMs: 0 });
      } catch (error) {
        if (!hasCode(error, "LOCK_TIMEOUT", "LOCK_DEADLOCK")) throw error;
        return store.saveRun(run, save);
      }
    },
    listOutputs: async (runId, wait) => blocking.listOutputs(runId, wait),
    async *readEvents(runId, read) {
      yield* read?.follow ? store.readEvents(runId, read) : blocking.readEvents(runId, read);
    },
    async close() {
      await store.close().finally(() => blocking.close());
    },
  };
}
