// An owner's side of its checkpoint log. To append:
//
// 1. Write the records at the log's end.
// 2. Check that the log is still at its path, with exactly the size that our own appends gave it. Whoever takes the
//    claim away appends first, so a former owner fails this check. Check too that the run's file is still the one that
//    the log extends.
// 3. In "power" mode, make the records durable.
//
// A file that has grown is slow to sync, because its new size must be stored too. So a busy log gets a tail, a small
// file of fixed size, and step 3 copies the records into that and syncs only it. When the tail is full, step 3 syncs the
// log itself, and a new pass begins: the tail is overwritten from its start. The log names each pass by a random nonce,
// which that pass's copies carry too, so a reader can tell them from older ones.
//
// Step 2 comes before the copy, so the tail never holds a checkpoint that was refused. Readers need the tail only after a
// power cut, when the log may lack its last records.

import { KIB, type RunId } from "../../core/index.js";
import type { Context } from "../context.js";
import { encodeRecord, isSameVersion, writeAll } from "../fs/index.js";
import { commitWith, type LockHandle } from "../lock/index.js";
import { resourcePath } from "../resources.js";
import { baseRecord, passText, tailRecords } from "../runs/log.js";
import { type File, faultOf, type Op, type Stat, sys } from "../sys/index.js";
import { displace, syncLiveFolder } from "./claim-file.js";

const TAIL_BYTES = 64 * KIB;
/** Making a tail and removing it cost about as much as it saves on this many syncs. */
const SYNCS_BEFORE_TAIL = 16;

interface Tail {
  readonly file: File;
  /** Missing until the log has named a first pass. */
  nonce?: string;
  used: number;
}

/** Fills a new file through the lock's stage, and leaves it open under its name. */
function* publish(lock: LockHandle, path: string, mode: "append" | "create", fill: (file: File) => Op<void>): Op<File> {
  const file = yield* sys.open(lock.stage, mode);
  try {
    yield* commitWith(lock, path, () => fill(file), displace);
  } catch (error) {
    yield* faultOf(sys.close(file));
    throw error;
  }
  return { fd: file.fd, path };
}

export class LogWriter {
  /** Whether it is sure to hold no checkpoint. */
  isEmpty = true;
  private ino?: number;
  private syncs = 0;
  private tail?: Tail;
  private hasTriedTail = false;

  private constructor(
    private readonly store: Context,
    private readonly id: RunId,
    private readonly file: File,
    public bytes: number,
  ) {}

  /** Replaces the run's log with an empty one that extends the run file with this hash. The stage must be free. */
  static *start(store: Context, id: RunId, lock: LockHandle, hash: string, time: number): Op<LogWriter> {
    const record = baseRecord(hash, time);
    const file = yield* publish(lock, resourcePath(store, "log", id), "append", (staged) => writeAll(staged, record));
    return new LogWriter(store, id, file, record.length);
  }

  /** False if `mayGrowTo` refuses the log's new size, or if step 2 fails. The caller must then fold instead. */
  *append(
    texts: readonly string[],
    run: { path: string; stat?: Stat },
    mayGrowTo: (bytes: number) => boolean,
  ): Op<boolean> {
    const { file, tail } = this;
    const copy = tail?.nonce === undefined ? undefined : tailRecords(tail.nonce, texts);
    const fits = tail && copy && tail.used + copy.length <= TAIL_BYTES;
    const nonce = tail && !fits ? yield* sys.random() : undefined;
    const records = (nonce ? [...texts, passText(nonce)] : texts).map(encodeRecord);
    const bytes = records.length === 1 ? (records[0] as Buffer) : Buffer.concat(records);
    const size = this.bytes + bytes.length;
    if (!mayGrowTo(size)) return false;

    this.isEmpty = false;
    yield* writeAll(file, bytes);
    this.ino ??= (yield* sys.fstat(file)).ino;
    const [named, runStat] = yield* sys.lstatAll([file.path, run.path]);
    // Where files have no inode numbers, only the descriptor can tell ours from a successor's.
    const stat = this.ino === 0 ? yield* sys.fstat(file) : named;
    if (stat?.size !== size || stat.ino !== this.ino || stat.nlink === 0) return false;
    if (!isSameVersion(runStat, run.stat)) return false;

    if (fits) {
      yield* writeAll(tail.file, copy, tail.used);
      yield* sys.fsync(tail.file);
      // The next record begins with the newline that ends this one.
      tail.used += copy.length - 1;
    } else if (this.store.durable) {
      yield* sys.fsync(file);
      if (this.syncs++ === 0) yield* syncLiveFolder(this.store);
      if (tail) this.tail = { file: tail.file, nonce, used: 0 };
    }
    this.bytes = size;
    return true;
  }

  /** Whether it is time to call `makeTail`. It says so only once, so if that fails, the log does without a tail. */
  takeWishForTail(): boolean {
    if (this.hasTriedTail || this.syncs < SYNCS_BEFORE_TAIL) return false;
    this.hasTriedTail = true;
    return true;
  }

  /** Under the run's lock, with the claim checked. */
  *makeTail(lock: LockHandle): Op<void> {
    const { store, id } = this;
    const zeros = Buffer.alloc(TAIL_BYTES);
    const file = yield* publish(lock, resourcePath(store, "tail", id), "create", (staged) => writeAll(staged, zeros));
    if (yield* faultOf(syncLiveFolder(store))) yield* sys.close(file);
    else this.tail = { file, used: 0 };
  }

  *close(): Op<void> {
    yield* faultOf(sys.close(this.file));
    if (this.tail) yield* faultOf(sys.close(this.tail.file));
  }
}
