// Compiled and never run. Each `@ts-expect-error` is an assertion too.
import { copyRuns, type Message, openStore, openStoreSync, type Run, type RunStore } from "runstore";
import { RunStoreSaver } from "runstore/langgraph";
import { openPostgresStore } from "runstore/postgres";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): { is<Expected>(proof: Same<Actual, Expected>): void };

interface Build extends Run {
  flowName: "build";
  commit: string;
  note?: string;
  phases: { fetch: { bytes: number }; compile: { warnings: string[] } };
}

interface Review extends Run {
  flowName: "review";
  pr: number;
}

type Step = { kind: "started"; phase: string } | { kind: "ended"; ms: number };

interface Messages {
  approval: { ok: boolean };
  nudge: null;
}

export async function unions(): Promise<void> {
  const store = await openStore<Build | Review>("runs");
  await store.claimRun("id", { create: { flowName: "review", pr: 41 } });
  await store.saveRun({ flowName: "review", status: "paused", pr: 41 });
  const { run } = await store.enqueue({ flowName: "review", pr: 41 });
  if (run.flowName === "review") typeOf(run.pr).is<number>(true);
  // @ts-expect-error The number is text.
  await store.claimRun("id", { create: { flowName: "review", pr: "41" } });
  // @ts-expect-error No run has this field.
  await store.claimRun("id", { create: { flowName: "review", pr: 41, rp: 41 } });
  // @ts-expect-error A review needs its number.
  await store.enqueue({ flowName: "review" });
  // @ts-expect-error A review has no commit.
  await store.enqueue({ flowName: "review", pr: 41, commit: "abc" });
  await (await store.claimRun("id")).checkpoint({ phases: { fetch: { bytes: 1 } } });
}

export async function patches(): Promise<void> {
  const live = await (await openStore<Build>("runs")).claimNext({ wait: true });
  await live.checkpoint({ phases: { fetch: { bytes: 1 } } }, { add: { tokens: 1 } });
  await live.checkpoint({ phases: { compile: undefined }, note: undefined });
  await live.requeue({ patch: { phases: { compile: undefined } } });
  await live.suspend({ children: true, patch: { phases: { fetch: { bytes: 1 } } } });
  typeOf(await live.finish("completed", { phases: { compile: { warnings: [] } } })).is<Build>(true);
  openStoreSync<Build>("runs")
    .claimRun("id")
    .checkpoint({ phases: { fetch: undefined } });
  // @ts-expect-error There is no such phase.
  await live.checkpoint({ phases: { fecth: { bytes: 1 } } });
  // @ts-expect-error A phase is replaced whole.
  await live.checkpoint({ phases: { fetch: {} } });
  // @ts-expect-error A commit is text.
  await live.checkpoint({ commit: 1 });
}

export async function events(): Promise<void> {
  const store = await openPostgresStore<Build, Step>("url");
  await store.appendEvents("id", [{ kind: "ended", ms: 1 }]);
  for await (const { event } of store.readEvents("id")) typeOf(event).is<Step>(true);
  for (const { event } of openStoreSync<Run, Step>("runs").readEvents("id")) typeOf(event).is<Step>(true);
  // @ts-expect-error An end has its time.
  await store.appendEvents("id", [{ kind: "ended" }]);
  // @ts-expect-error There is no such kind.
  await store.appendEventsAfter("id", undefined, [{ kind: "begun", phase: "fetch" }]);
}

export async function messages(): Promise<void> {
  const store = await openStore<Review, Step, Messages>("runs");
  await store.sendMessage("id", "approval", { ok: true }, { key: "k" });
  await store.sendMessage("id", "nudge");
  // @ts-expect-error An approval has a payload.
  await store.sendMessage("id", "approval");
  // @ts-expect-error It is another message's payload.
  await store.sendMessage("id", "nudge", { ok: true });
  // @ts-expect-error There is no such message.
  await store.sendMessage("id", "aproval", { ok: true });
  for (const { name, payload } of await store.listMessages("id")) {
    if (name === "approval") typeOf(payload).is<{ ok: boolean }>(true);
  }

  const live = await store.claimRun("id");
  typeOf(await live.receive("approval")).is<Message<{ ok: boolean }> | undefined>(true);
  typeOf((await live.receive("approval", { wait: true })).payload.ok).is<boolean>(true);
  // @ts-expect-error Nothing would ever wake it.
  await live.suspend({ message: "aproval" });

  const sync = openStoreSync<Review, Step, Messages>("runs");
  typeOf(sync.claimNext()?.receive("nudge")?.payload).is<null | undefined>(true);
  // @ts-expect-error The answer is true or false.
  sync.sendMessage("id", "approval", { ok: "yes" });

  await copyRuns(store, await openPostgresStore<Review, Step, Messages>("url"));
  await copyRuns(store, await openStore("backup"));
  new RunStoreSaver(store);
  await store.prune({ archive: await openStore("archive") });
}

export async function untyped(store: RunStore, name: string): Promise<void> {
  await store.sendMessage("id", name);
  await store.sendMessage("id", name, [1], { key: "k" });
  typeOf(await (await store.claimRun("id")).receive(name)).is<Message | undefined>(true);
  typeOf(await store.listMessages("id")).is<Message[]>(true);
  await untyped(await openStore<Review, Step>("runs"), name);
}
