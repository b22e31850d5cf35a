import { appendToTrace, traceFolder } from "../artifacts/event-file.js";
import { closing, openPlain, readWith } from "../disk/plain.js";
import { checkNotAborted, quote } from "../model/errors.js";
import { EventReader, type EventRecord, encodeEvents, type ReadEventsOptions } from "../model/events.js";
import { checkRunId, type RunId } from "../model/ids.js";
import { flowPath, tracePath } from "../model/layout.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { countMoves } from "../runs/locate.js";
import { waitFor } from "../runs/site.js";
import type { Op } from "../sys/op.js";
import { requireRun, withExistingRun } from "./existing.js";
import type { Store } from "./store.js";

export function* appendEvents(store: Store, runId: unknown, events: unknown, options: WaitOptions = {}): Op<void> {
  const id = checkRunId(runId);
  const lines = encodeEvents(events);
  checkOptions(options);
  yield* withExistingRun(store, id, options, function* ({ lock }, copies) {
    if (lines.length === 0) return;
    const dir = yield* traceFolder(store, id, copies);
    yield* appendToTrace({ site: store, id, dir, lock }, lines, waitFor(store, options));
  });
}

/** Reads a run's trace a page at a time, without a lock, and finds it again if the run has moved. */
export class TraceReader {
  readonly reader: EventReader;
  /** Where the trace was last looked for. */
  folder: string;
  private readonly id: RunId;
  private path = "";

  constructor(
    private readonly store: Store,
    runId: unknown,
    private readonly options: ReadEventsOptions,
  ) {
    this.id = checkRunId(runId);
    this.folder = store.root;
    this.reader = new EventReader(options, (detail) => {
      const { path, id } = this;
      store.warn({ code: "TORN_EVENT", message: `in ${quote(path)}, ${detail}`, path, runId: id });
    });
  }

  *page(): Op<EventRecord[]> {
    const { store, id, reader } = this;
    checkNotAborted(this.options.signal);
    // A move renames the trace after counting itself, so it takes two looks at one count to prove that there is none.
    for (let movesBefore = -1, looks = 0; looks < 2; ) {
      const dir = yield* traceFolder(store, id, yield* requireRun(store, id));
      [this.folder, this.path] = [flowPath(store, dir), tracePath(store, dir, id)];
      const opened = yield* openPlain(this.path, "read");
      if (opened) return yield* closing(opened.file, readWith(opened.file, reader.page(opened.stat.size)));
      const moves = yield* countMoves(store);
      looks = moves === movesBefore ? looks + 1 : 0;
      movesBefore = moves;
    }
    return reader.page(0).next().value as EventRecord[];
  }
}
