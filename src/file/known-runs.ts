// What a process remembers of run files, to spare calls. `runs/locate.ts` decides for how long a location holds.
import type { FlowDir, RunId } from "../core/index.js";
import { STATE_KEY, stateOf } from "../core/queue/state.js";
import type { CheckedRun, StoredRun } from "../core/runs/run.js";
import { isSameVersion } from "./fs/index.js";
import type { Stat } from "./sys/index.js";

/** Past these the memory starts again. A location takes about 60 bytes, and a sound file about 250. */
export const MAX_LOCATIONS = 200_000;
const MAX_SOUND_FILES = 4096;

/** One version of a run file that was written here, or read whole. */
export interface SoundFile {
  readonly stat: Stat;
  /** Its fields that the store itself reads. A checkpoint that changes the status or the parent rewrites the file. */
  readonly head: CheckedRun;
  /** Whether it was written here, and without a claim. */
  readonly plain?: boolean;
}

/** A copy, since a loaded run is the caller's to change. */
export function headOf(run: StoredRun): CheckedRun {
  const { runId, flowName, status, createdAt, updatedAt, parentRunId, detached, pid } = run as CheckedRun;
  const head: CheckedRun = { runId, flowName, status, createdAt, updatedAt, parentRunId, detached, pid };
  if (STATE_KEY in run) head[STATE_KEY] = { ...stateOf(run) };
  return head;
}

/** The runs that had exactly one file at some time since the store had counted this many `moves`. */
export class Locations {
  readonly dirs = new Map<RunId, FlowDir>();
  /** The `lstat` calls spent on runs that were not in `dirs`. */
  searchCost = 0;

  constructor(
    readonly moves: number,
    readonly since: number,
  ) {}

  set(id: RunId, dir: FlowDir): void {
    if (this.dirs.size >= MAX_LOCATIONS) this.dirs.clear();
    this.dirs.set(id, dir);
  }
}

export class KnownRuns {
  locations?: Locations;
  /** The listing of the root, the index's snapshot and its last check, as they were when `locations` was validated. */
  validated?: { readonly listing: object; readonly snapshot: Stat | undefined; readonly checkedAt?: number };
  /** About how many runs the store has. */
  runCount = 0;
  private readonly sound = new Map<RunId, SoundFile>();
  /** Versions of which only the start was read, to see that they hold no other run. */
  private readonly own = new Map<RunId, Stat>();

  noteOwn(id: RunId, stat: Stat): void {
    if (this.own.size >= MAX_SOUND_FILES) this.own.clear();
    this.own.set(id, stat);
  }

  isOwn(id: RunId, stat: Stat): boolean {
    return this.soundFile(id, stat) !== undefined || isSameVersion(this.own.get(id), stat);
  }

  noteSound(run: StoredRun, stat: Stat, plain?: boolean): void {
    const { runId } = run;
    if (!plain && this.soundFile(runId, stat)) return;
    if (this.sound.size >= MAX_SOUND_FILES) this.sound.clear();
    this.sound.set(runId, { stat, head: headOf(run), plain });
  }

  soundFile(id: RunId, stat: Stat | undefined): SoundFile | undefined {
    const file = this.sound.get(id);
    return file && isSameVersion(file.stat, stat) ? file : undefined;
  }
}
