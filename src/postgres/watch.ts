// Waiting for what other processes do. Each round asks the server; notices only start a round sooner.
import type { ChangeSource } from "../api/change-stream.js";
import type { Lifetime, Span } from "../api/lifetime.js";
import { quote, runNotFound } from "../model/errors.js";
import { checkRunId, type RunId } from "../model/ids.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import type { Selection } from "../model/query.js";
import type { CheckedRun } from "../model/run.js";
import { Feed } from "./feed.js";
import type { Topic } from "./notices.js";
import { POLL_MS } from "./sentry.js";
import { readRun, type Store } from "./store.js";

/** Rounds this far apart keep a watcher of a busy store from taking a whole connection. */
const MIN_ROUND_MS = 10;

export class Rounds {
  private rung = false;
  private startedAt = 0;
  private wake?: () => void;

  /** Listens for one topic, of one run or of all, until the span ends. */
  constructor({ sentry }: Store, span: Span, topic: Topic, id?: RunId) {
    const stop = sentry.listen((heard, about) => {
      if (heard === undefined || (heard === topic && (id === undefined || about === id))) this.ring();
    });
    span.signal.addEventListener("abort", () => {
      stop();
      this.ring();
    });
  }

  /** Call before each look, so that a notice during the look ends the wait after it. */
  start(): void {
    this.rung = false;
    this.startedAt = performance.now();
  }

  async wait(): Promise<void> {
    if (!this.rung) {
      const timer = setTimeout(() => this.ring(), POLL_MS);
      await new Promise<void>((resolve) => (this.wake = resolve));
      clearTimeout(timer);
    }
    const leftMs = this.startedAt + MIN_ROUND_MS - performance.now();
    if (leftMs > 0) await new Promise((resolve) => setTimeout(resolve, leftMs));
  }

  private ring(): void {
    this.rung = true;
    this.wake?.();
  }
}

export function changeSource(store: Store, selection: Selection, span: Span): ChangeSource {
  const feed = new Feed(store.db, selection);
  const rounds = new Rounds(store, span, "run");
  return {
    refresh() {
      rounds.start();
      return feed.refresh(span.signal);
    },
    take: () => feed.take(),
    wait: () => rounds.wait(),
  };
}

export async function waitForRun(
  store: Store,
  lifetime: Lifetime,
  runId: unknown,
  options: WaitOptions = {},
): Promise<CheckedRun> {
  const id = checkRunId(runId);
  checkOptions(options);
  const { db } = store;
  const span = lifetime.span(options, `the run ${quote(id)} to stop running`);
  const look = (wait: WaitOptions): Promise<CheckedRun | undefined> =>
    db.read(wait, async (sql) => {
      const [row] = await sql(`SELECT status FROM ${db.schema}.runs WHERE run_id = $1`, [id]);
      if (!row) throw runNotFound(id);
      return row[0] === "running" ? undefined : readRun(db, sql, id);
    });
  try {
    const rounds = new Rounds(store, span, "run", id);
    // However short the time limit, a run that has already ended is an answer.
    for (let wait = (options.timeoutMs ?? Infinity) < POLL_MS ? options : undefined; ; wait = undefined) {
      rounds.start();
      const run = await look(wait ?? { signal: span.signal, timeoutMs: Infinity });
      if (run && run.status !== "running") return run;
      await rounds.wait();
    }
  } catch (error) {
    throw span.signal.aborted ? span.signal.reason : error;
  } finally {
    span.end();
  }
}
