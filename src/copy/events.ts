// Copying a run's events. The target must have the first of the source's, and gets the rest. Each write is on the
// condition that the target's newest event is still the one that was seen, so two copies at once double none.

import { transferOf } from "../api/transfer.js";
import { isSameValue, storedText } from "../core/data/encode.js";
import { isStoreError, MIB, type RunId, RunStoreError } from "../core/index.js";
import type { EventRecord } from "../core/trace/reader.js";
import { parseCursor } from "../core/trace/trace.js";
import { type Part, type Route, requireTransfer } from "./route.js";

const BATCH_LENGTH = MIB;

async function firstOf(records: AsyncIterable<EventRecord>): Promise<EventRecord | undefined> {
  for await (const record of records) return record;
  return undefined;
}

/** One pass over the source's events. */
class EventCopy {
  private readonly source: AsyncIterator<EventRecord>;
  /** The first that the target is not known to have. */
  private next?: EventRecord;
  /** The cursor of the target's newest event. */
  private after?: string;

  constructor(
    private readonly route: Route,
    private readonly id: RunId,
  ) {
    this.source = route.from.readEvents(id, { signal: route.wait.signal })[Symbol.asyncIterator]();
  }

  /** Returns whether it wrote. */
  async run(): Promise<boolean> {
    try {
      this.next = (await this.source.next()).value;
      const start = this.next?.skippedBytes ?? 0;
      const fit = await this.skipCopied(start);
      if (fit === "other" && !this.route.overwrite) {
        const message = "the target has other events for this run; remove it there or overwrite it";
        throw new RunStoreError("RUN_EXISTS", message);
      }
      if (fit !== "prefix") await this.restart(start);
      if (fit === "other") return (await new EventCopy(this.route, this.id).run()) || true;
      return await this.appendRest();
    } finally {
      await this.source.return?.();
    }
  }

  private async advance(): Promise<void> {
    this.next = (await this.source.next()).value;
    if (this.next?.skippedBytes) throw new RunStoreError("CONDITION_FAILED", "events were dropped during the copy");
  }

  /**
   * The source has dropped what was before `start`. A copy keeps the events' positions, so the target's earlier ones
   * can be passed over. It is `behind` if they do not reach that far.
   */
  private async skipCopied(start: number): Promise<"prefix" | "behind" | "other"> {
    const { to, wait, overwrite } = this.route;
    const keepsPositions = start > 0 && transferOf(to) !== undefined;
    let end = 0;
    for await (const { event, cursor } of to.readEvents(this.id, { signal: wait.signal })) {
      this.after = cursor;
      if (keepsPositions) end = parseCursor(cursor).end + 1;
      if (keepsPositions && end <= start) continue;
      if (!this.next) return overwrite ? "other" : "prefix";
      if (!isSameValue(event, this.next.event)) return "other";
      await this.advance();
    }
    return keepsPositions && end < start ? "behind" : "prefix";
  }

  private async restart(position: number): Promise<void> {
    const { to, wait, overwrite } = this.route;
    const newest = overwrite ? await firstOf(to.readEvents(this.id, { tail: 1, signal: wait.signal })) : undefined;
    await requireTransfer(to).restartEvents(this.id, { after: newest?.cursor ?? this.after }, position, wait);
    this.after = undefined;
  }

  private async appendRest(): Promise<boolean> {
    const { to, wait } = this.route;
    const isNeeded = this.next !== undefined;
    while (this.next) {
      const batch: object[] = [];
      for (let length = 0; this.next && length < BATCH_LENGTH; await this.advance()) {
        batch.push(this.next.event);
        length += storedText(this.next.event).length;
      }
      // A store that a program has implemented itself may have no conditional append.
      if (transferOf(to)) this.after = await to.appendEventsAfter(this.id, this.after, batch, wait);
      else await to.appendEvents(this.id, batch, wait);
    }
    return isNeeded;
  }
}

export const eventsPart: Part = async (route, id) => {
  const { from, wait, overwrite } = route;
  if (!overwrite && !(await firstOf(from.readEvents(id, { tail: 1, signal: wait.signal })))) return undefined;
  return async () => {
    for (;;) {
      try {
        return await new EventCopy(route, id).run();
      } catch (error) {
        if (!isStoreError(error, "CONDITION_FAILED")) throw error;
      }
    }
  };
};
