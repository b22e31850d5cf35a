// Ways of using the types that compiled with version 0.1.0, and must go on compiling.
import {
  type ClaimOptions,
  copyRuns,
  type EventRecord,
  type FileRunStore,
  type LiveRun,
  openStore,
  openStoreSync,
  type Run,
  type RunInput,
  type RunStore,
  type Status,
} from "runstore";

interface Build extends Run {
  commit: string;
  attempt: string;
  metrics: string[];
  phases: Record<string, { ms: number }>;
}

interface Review extends Run {
  pr: number;
}

interface Started {
  kind: "started";
}

export const icons: Record<Status, string> = { running: "", completed: "", failed: "", paused: "", blocked: "" };

export async function generic<R extends Run>(store: RunStore<R>, patch: Partial<R>, options: ClaimOptions<R>) {
  const live: LiveRun<R> = await store.claimRun("id", { create: options.create as NonNullable<typeof options.create> });
  await live.checkpoint(patch);
  await copyRuns<R>(store, store);
  return live.finish("completed", patch);
}

export const save = <R extends Run>(store: RunStore<R>, run: RunInput<R>): Promise<R> => store.saveRun(run);

export async function concrete(started: Started, anything: object): Promise<void> {
  const store = await openStore<Build>("runs");
  const plain: RunStore = store;
  const files: FileRunStore = store;
  const live: LiveRun = await store.claimRun("id");
  await live.checkpoint({ phases: { fetch: undefined } });
  await copyRuns(store, await openStore("backup"));
  await store.appendEvents("id", [started, anything, { n: 1 }]);
  for await (const record of files.readEvents("id")) {
    const { event }: EventRecord = record;
    // @ts-expect-error A field of an event is unknown, and not any.
    record.event.kind.length;
    await plain.appendEvents("id", [event]);
  }
  const either = openStoreSync<Build | Review>("runs");
  either.claimRun("id", { create: { flowName: "review" } }).checkpoint({ pr: 1 });
}
