import { quote, type RunId } from "../../core/index.js";
import type { EventReader, EventRecord } from "../../core/trace/reader.js";
import { closing, openRegular, readWith } from "../fs/index.js";
import { tracePath } from "../layout.js";
import { requireRun } from "../run-locks/existing.js";
import { countMoves } from "../runs/locate.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { traceFolder } from "./folder.js";

/** Takes no lock, and finds the trace anew for each page, since the run may have moved. */
export function* readEvents(store: Store, id: RunId, reader: EventReader): Op<EventRecord[]> {
  // A move renames the trace after counting itself, so it takes two misses at one count to prove that there is none.
  for (let movesBefore = -1, misses = 0; misses < 2; ) {
    const path = tracePath(store, yield* traceFolder(store, id, yield* requireRun(store, id)), id);
    const onTorn = (detail: string) =>
      store.warn({ code: "TORN_EVENT", message: `in ${quote(path)}, ${detail}`, path, runId: id });
    const opened = yield* openRegular(path, "read");
    if (opened) return yield* closing(opened.file, readWith(opened.file, reader.page(opened.stat.size, onTorn)));
    const moves = yield* countMoves(store);
    misses = moves === movesBefore ? misses + 1 : 0;
    movesBefore = moves;
  }
  return reader.page(0, () => undefined).next().value as EventRecord[];
}
