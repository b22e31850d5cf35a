// Copying one run's outputs and events. Each looks at what the target has first, so either may be repeated.

import type { FileRunStore, RunStore } from "../api/types.js";
import { checkRunId, keyOf, MIB, quote, RunStoreError, type WaitOptions } from "../core/index.js";
import type { OutputInfo } from "../core/outputs/rules.js";
import { metaPath } from "../file/layout.js";
import { withLock } from "../file/with-lock.js";

const BATCH_LENGTH = MIB;

export interface Route {
  readonly from: RunStore;
  readonly to: RunStore;
  readonly wait: WaitOptions;
}

export const folderOf = (store: RunStore): string | undefined => (store as Partial<FileRunStore>).dir;

async function hashOf(store: RunStore, runId: string, name: string, wait: WaitOptions): Promise<string> {
  const hash = process.getBuiltinModule("node:crypto").createHash("sha256");
  for await (const piece of await store.openOutput(runId, name, wait)) hash.update(piece);
  return hash.digest("hex");
}

/** Returns whether it wrote. `theirs` is the target's output of that name. */
export async function copyOutput(
  { from, to, wait }: Route,
  runId: string,
  { name, bytes }: OutputInfo,
  theirs: OutputInfo | undefined,
): Promise<boolean> {
  // An output can be replaced by one of the same size, and its run shows nothing of it.
  if (theirs?.bytes === bytes && (await hashOf(from, runId, name, wait)) === (await hashOf(to, runId, name, wait))) {
    return false;
  }
  const stream = await from.openOutput(runId, name, wait);
  const stored = await to.writeOutput(runId, name, stream, wait).finally(() => stream.destroy());
  if (!stored.truncated) return true;
  const message = `the output ${quote(name)} was cut from ${bytes} to ${stored.bytes} bytes; open the target with a higher outputs.maxOutputBytes`;
  throw new RunStoreError("LIMIT_EXCEEDED", message);
}

/** Two copies into one folder would otherwise both find an event missing, and both append it. */
function alone<T>({ to, wait }: Route, runId: string, body: () => Promise<T>): Promise<T> {
  const root = folderOf(to);
  return root === undefined
    ? body()
    : withLock(metaPath({ root }, `copy.${keyOf(checkRunId(runId))}.lock`), body, wait);
}

/** Appends the events that the target lacks, and returns whether there were any. */
export async function copyEvents(route: Route, runId: string, isNew: boolean): Promise<boolean> {
  const { from, to, wait } = route;
  const { signal } = wait;
  const source = from.readEvents(runId, { signal })[Symbol.asyncIterator]();
  let next = await source.next();
  let after: string | undefined;

  async function skipCopied(): Promise<void> {
    for await (const { event, cursor } of to.readEvents(runId, { after, signal })) {
      if (next.done) return;
      if (JSON.stringify(event) !== JSON.stringify(next.value.event)) {
        throw new RunStoreError(
          "RUN_EXISTS",
          "the target has other events for this run; remove it there and copy again",
        );
      }
      after = cursor;
      next = await source.next();
    }
  }

  async function appendRest(): Promise<boolean> {
    await skipCopied();
    if (next.done) return false;
    while (!next.done) {
      const batch: object[] = [];
      for (let length = 0; !next.done && length < BATCH_LENGTH; next = await source.next()) {
        batch.push(next.value.event);
        length += JSON.stringify(next.value.event).length;
      }
      await to.appendEvents(runId, batch, wait);
    }
    return true;
  }

  try {
    if (!next.done && !isNew) await skipCopied();
    return !next.done && (await alone(route, runId, appendRest));
  } finally {
    await source.return?.();
  }
}
