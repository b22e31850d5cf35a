// Waiting for what other processes do. Each round looks at the disk; file events only start a round sooner.
import { filesOf } from "../catalog/reread.js";
import { runAsync } from "../drivers/async.js";
import { Bell } from "../drivers/bell.js";
import { quote, runNotFound } from "../model/errors.js";
import { checkRunId } from "../model/ids.js";
import { ownPath } from "../model/layout.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import type { Query, RunChange } from "../model/query.js";
import type { CheckedRun } from "../model/run.js";
import { locate } from "../runs/locate.js";
import { Feed } from "../store/feed.js";
import { loadRun } from "../store/list.js";
import type { Store } from "../store/store.js";
import { streamChanges } from "./change-stream.js";
import type { Lifetime, Span } from "./lifetime.js";

const POLL_MS = 500;
const REREAD_MS = 2000;
/** A save rings several times. Rounds this far apart keep a watcher of a busy store from taking a whole core. */
const MIN_ROUND_MS = 4;

export class Rounds {
  readonly bell: Bell;
  startedAt = -Infinity;

  constructor(
    folders: readonly string[],
    private readonly span: Span,
  ) {
    this.bell = new Bell(folders, POLL_MS);
    span.signal.addEventListener("abort", () => this.bell.close());
  }

  /** Call before each look at the disk. Throws once the span has ended. */
  start(): void {
    this.span.signal.throwIfAborted();
    this.startedAt = performance.now();
    this.bell.arm();
  }

  async wait(): Promise<void> {
    await this.bell.wait();
    const leftMs = this.startedAt + MIN_ROUND_MS - performance.now();
    if (leftMs > 0) await new Promise((resolve) => setTimeout(resolve, leftMs));
  }
}

export function watchRuns(store: Store, lifetime: Lifetime, query: Query = {}): AsyncGenerator<RunChange> {
  return streamChanges(lifetime, query, (selection, span) => {
    const feed = new Feed(store, selection);
    span.signal.addEventListener("abort", () => feed.close());
    const rounds = new Rounds([store.root, ownPath(store), ownPath(store, "live")], span);
    return {
      refresh() {
        rounds.start();
        return runAsync(feed.refresh(span.signal));
      },
      take: () => feed.take(),
      wait: () => rounds.wait(),
    };
  });
}

export async function waitForRun(
  store: Store,
  lifetime: Lifetime,
  runId: unknown,
  options: WaitOptions = {},
): Promise<CheckedRun> {
  const id = checkRunId(runId);
  checkOptions(options);
  const span = lifetime.span(options, `the run ${quote(id)} to stop running`);
  try {
    const rounds = new Rounds([], span);
    let seen: string | undefined;
    for (let readAt = 0; ; await rounds.wait()) {
      rounds.start();
      const { copies } = await runAsync(locate(store, id));
      for (const { path } of copies) rounds.bell.addFile(path);
      // Every change of status replaces the file. Two versions can look alike, so now and then it is read regardless.
      const files = filesOf(copies);
      if (files === seen && rounds.startedAt - readAt < REREAD_MS) continue;
      const run = await runAsync(loadRun(store, id));
      if (run && run.status !== "running") return run;
      // A run that was there gets until the next full read to come back: its store may be being restored.
      if (!run && (seen === undefined || files === seen)) throw runNotFound(id);
      [seen, readAt] = [files, rounds.startedAt];
    }
  } finally {
    span.end();
  }
}
