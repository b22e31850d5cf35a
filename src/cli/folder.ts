// A command has its process to itself, so it may block where a server may not. Finding a run takes a look into each
// flow's folder, and a look that blocks costs a fraction of one that goes through Node's thread pool.
import { setImmediate as nextTurn } from "node:timers/promises";
import { type FileRunStore, openStore, openStoreSync, type StoreOptions } from "../index.js";

/** Reads of one run block. Writes do not, so that their waits for the disk can overlap. */
export async function openFolder(dir: string, options: StoreOptions): Promise<FileRunStore> {
  const store = await openStore(dir, options);
  const reader = openStoreSync(dir, { readOnly: true, onWarning: options.onWarning });
  return {
    ...store,
    async loadRun(runId, wait) {
      // Lets Ctrl-C and the progress bar in.
      await nextTurn();
      return reader.loadRun(runId, wait);
    },
    listOutputs: async (runId, wait) => reader.listOutputs(runId, wait),
    async *readEvents(runId, read) {
      yield* read?.follow ? store.readEvents(runId, read) : reader.readEvents(runId, read);
    },
    close() {
      reader.close();
      return store.close();
    },
  };
}
