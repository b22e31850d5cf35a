// LangGraph takes no lock on a thread, so two invocations can start from one checkpoint, and one would undo the other.
// A turn is one invocation, or one `updateState`. Its writes are optimistic:
//
// 1. When it first reads the thread, note which log that is, and how long.
// 2. Before each append, look at the records that others have added since. Fail if one competes with this turn, or if
//    the log is another: the thread was deleted.
// 3. Append only if the log has not grown since 2. This is the commit. Then note the new length.
//
// So the first to write wins. LangGraph goes on after a failed write, so all the loser's later writes fail too.

import { deleted, overtaken } from "./errors.js";
import type { Log } from "./log.js";
import type { Head, Stored } from "./records.js";
import { orderOf, type Step } from "./window.js";

/** The checkpoints and writes after `seq`. Of pruned ones, those that were copied. */
async function recordsAfter(log: Log, seq: number): Promise<Stored[]> {
  const records: Stored[] = [];
  for (let at = Math.max(seq + 1, log.window.floor); at <= (log.window.newest?.seq ?? 0); at++) {
    const { record } = await log.entry(at);
    if ((record.kind === "checkpoint" || record.kind === "writes") && orderOf(record) > seq) records.push(record);
  }
  return records;
}

const unfencedBy = (head: Head): string | undefined => (head.kind === "writes" ? head.unfencedBy : undefined);

export class Turn {
  /** An invocation's. */
  signal?: AbortSignal;
  private logId?: string;
  private length: number;
  private isOvertaken = false;

  private constructor(
    log: Log,
    readonly threadId: string,
    readonly ns: string,
    /** Whether the caller named the checkpoint to start from. Such a turn may run beside other branches. */
    private readonly isFork: boolean,
    /** The checkpoint that it builds on. Undefined while a fork builds on one that has successors already. */
    private tip: string | undefined,
  ) {
    this.logId = log.window.newest?.log;
    this.length = log.window.newest?.seq ?? 0;
  }

  /** Step 1. `start` is the checkpoint that was read, and `isFork` says whether it was asked for by its id. */
  static async begin(log: Log, threadId: string, ns: string, start: Step | undefined, isFork: boolean): Promise<Turn> {
    const isLatest = !isFork || start === (await log.latest(ns));
    return new Turn(log, threadId, ns, isFork, isLatest ? start?.id : undefined);
  }

  /** Step 2, for an append to the namespaces of `heads`. `ownWriter` names this turn's unfenced writes. */
  async check(log: Log, heads: readonly Head[], ownWriter: string | undefined): Promise<Error | undefined> {
    if (this.logId !== undefined && this.logId !== log.window.newest?.log) return deleted();
    const rivals = (await recordsAfter(log, this.length)).filter((record) => {
      if (record.aborted) return false;
      if (!this.isFork) return record.ns === this.ns || heads.some(({ ns }) => ns === record.ns);
      const buildsOn = record.kind === "checkpoint" ? record.parent : record.id;
      return record.ns === this.ns && this.tip !== undefined && buildsOn === this.tip;
    });
    this.isOvertaken ||= rivals.some((record) => unfencedBy(record) === undefined);
    if (this.isOvertaken) return overtaken();
    // Of two updates that have both stored their writes, LangGraph reads the first one's.
    const [first] = rivals;
    return first && ownWriter !== undefined && unfencedBy(first) !== ownWriter ? overtaken() : undefined;
  }

  /** After step 3. */
  advance(log: Log, heads: readonly Head[]): void {
    this.logId = log.window.newest?.log;
    this.length = log.window.newest?.seq ?? 0;
    this.tip = heads.find(({ kind, ns }) => kind === "checkpoint" && ns === this.ns)?.id ?? this.tip;
  }
}

/** For a write whose turn is not known. `isUpdate` says that its checkpoint comes from `updateState`. */
export async function checkUnfenced(log: Log, heads: readonly Head[], isUpdate: boolean): Promise<Error | undefined> {
  const checkpoint = heads.find((head) => head.kind === "checkpoint");
  if (!checkpoint) return log.window.newest ? undefined : deleted();
  // An update that found no thread has nothing to be recognised by. It must not replace one that has begun since.
  if (checkpoint.parent === undefined) return isUpdate && (await log.latest(checkpoint.ns)) ? overtaken() : undefined;
  const hasParent = (await log.step(checkpoint.ns, checkpoint.parent))?.checkpoint !== undefined;
  return hasParent || log.window.floor > 1 ? undefined : deleted();
}
