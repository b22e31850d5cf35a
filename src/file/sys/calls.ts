// Everything that a protocol may ask of the operating system. Drivers and the simulator implement this one interface.

import type { Identity, Probe } from "../../core/process.js";

export type { Identity, Probe };

export interface File {
  readonly fd: number;
  /** For error messages. The name may since have been given to another file. */
  readonly path: string;
}

/**
 * No mode follows a symlink in the last component (ELOOP) or waits for the other end of a FIFO.
 * `create` fails if the name exists; `append` creates a missing file; `extend` appends to an existing one;
 * `update` reads and writes an existing one at any position. The appending modes can read too.
 */
export type OpenMode = "read" | "create" | "append" | "extend" | "update";

export interface Stat {
  readonly kind: "file" | "folder" | "link" | "other";
  readonly dev: number;
  /** 0 on some mounts, rounded on Windows, and reused at once after a deletion. */
  readonly ino: number;
  readonly nlink: number;
  readonly mode: number;
  readonly uid: number;
  readonly gid?: number;
  readonly size: number;
  readonly mtimeMs: number;
  readonly ctimeMs: number;
  /** 0, or the change time, where the file system keeps no birth time. */
  readonly birthtimeMs?: number;
}

/** An open folder. On Linux, names below `path` reach this folder even after its own name was swapped. */
export interface Folder {
  readonly path: string;
  readonly fd: number | undefined;
  readonly dev: string;
  readonly ino: string;
  /** When it was made, which tells it from an earlier folder with the same inode. Missing where that is not sure. */
  readonly born?: string;
  /** Differs between two mounts, on Linux even of one file system. */
  readonly mount: string;
}

/** A folder that is read in pieces. */
export interface Listing {
  readonly path: string;
  /** The driver's. */
  handle?: unknown;
}

export interface Self {
  readonly identity: Identity;
  readonly platform: NodeJS.Platform;
  /** The effective user. Windows has none. */
  readonly uid?: number;
  /** Changes when the machine restarts. Without a boot id it is an estimate, which may also change with the clock. */
  readonly bootId: string;
  /** Whether waiting stops the whole thread. */
  readonly blocking: boolean;
  /** Tokens of the locks and claims that this thread holds, shared by all copies of the module. */
  readonly held: Set<string>;
}

/** A living process. */
export interface ProcessInfo {
  readonly pid: number;
  readonly parent?: number;
  readonly group?: number;
  /** As in `Probe`. Missing, like the two above, where the process may not be inspected. */
  readonly start?: string;
  readonly startedAt?: number;
  /** Its working directory and its executable, if they were asked for and may be inspected. */
  readonly paths?: readonly string[];
}

/** How a program ended. */
export interface Exit {
  readonly status: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** A program that was started and is not waited for yet. */
export interface Child {
  /** Missing if it could not be started. Waiting for it then throws the cause. */
  readonly pid?: number;
  /** The driver's. */
  readonly handle?: unknown;
}

/** One request to Node, which a driver can make in either way. */
export interface Native<T> {
  /** Whether it can take long even on a quick disk. */
  readonly slow: boolean;
  /** Whether it waits for another program, and not for the disk. */
  readonly external?: true;
  inPlace(): T;
  inPool(): Promise<T>;
}

export interface Calls {
  /** For the drivers alone, to build a call from several requests. The simulator answers the whole call instead. */
  native(request: Native<unknown>): unknown;
  open(path: string, mode: OpenMode, permissions?: number): File;
  close(file: File): void;
  /** Leaves the closing of a file that was only read to another thread, and reports nothing. */
  closeLater(file: File): void;
  /** May return fewer bytes than asked for; none means the end of the file. */
  read(file: File, position: number, length: number): Buffer;
  /** Returns how many bytes were written, which may be fewer than given. */
  write(file: File, data: Uint8Array, position?: number): number;
  /** Makes the file's content and size survive a power cut. */
  fsync(file: File): void;
  fstat(file: File): Stat;
  fchmod(file: File, permissions: number): void;
  truncate(file: File, size: number): void;

  /** Undefined where the path leads nowhere: ENOENT, ENOTDIR, or a loop of links on the way. "link/." is followed. */
  lstat(path: string): Stat | undefined;
  lstatAll(paths: readonly string[]): (Stat | undefined)[];
  /**
   * What `test` says of each file's content, which it may not keep. Undefined for one that is large or cannot be read,
   * and wherever the driver would gain nothing over `open` and `read`.
   */
  testFiles(paths: readonly string[], test: (content: Buffer) => boolean): (boolean | undefined)[];
  realpath(path: string): string;
  readdir(path: string): string[];
  /** The next `count` names. Fewer means that the listing has ended, as it does on a failure or for a count of 0. */
  readNames(listing: Listing, count: number): string[];
  /** The names in a folder that are real folders, not links to them. */
  subfolders(path: string): string[];
  /** With `staysOurs`, root does not hand the folder to the store's owner. */
  mkdir(path: string, permissions?: number, staysOurs?: boolean): void;
  /** Makes what is created below `root` follow its owner and group. Gives whether it is shared with that group. */
  inheritAccess(root: string, stat: Stat): boolean;
  rmdir(path: string): void;
  unlink(path: string): void;
  rename(from: string, to: string): void;
  link(from: string, to: string): void;
  /** Sets the modification time, without following a link. */
  touch(path: string, timeMs: number): void;
  /** Makes the folder's names survive a power cut. */
  syncFolder(path: string): void;
  /** ENOTDIR for anything but a real folder. */
  openFolder(path: string): Folder;
  closeFolder(folder: Folder): void;
  /** Gives a folder's owner every right on it. ENOTDIR for anything but a real folder. */
  unlockFolder(path: string): void;
  /** Renames what no string can name, because its name is not UTF-8, to `prefix` and a number in the same folder. */
  renameOddNames(path: string, prefix: string): void;

  self(): Self;
  /**
   * Starts no program, so only Linux gives a start time. `thread` and `start` are from the process's own `Identity`; the
   * answer repeats that `start` if it is the same moment in another time namespace.
   */
  probe(pid: number, thread?: number, start?: string): Probe;
  /** `probe`, and then `ps` or PowerShell for the start time, if they may be run. It can take a second. */
  identify(pid: number): Probe;
  /** Every process that can be seen, zombies aside. Fails rather than give a part; with ENOSYS on Windows. */
  processes(withPaths: boolean): ProcessInfo[];
  /** Changes when this process changes its working directory, and on Linux when any process starts. */
  processStamp(): string;
  /** Signals one process, never a group. Refuses pid 1 and this process. */
  signal(pid: number, name: "SIGTERM" | "SIGKILL"): void;
  /** Runs git with no shell, no input, no variable that points it at a repository, and no network unless `trusted`. */
  git(args: readonly string[], timeoutMs: number, trusted: boolean): Exit;
  /** Starts git in the same way, and returns at once. */
  startGit(args: readonly string[], trusted: boolean): Child;
  /** Undefined if the time ran out or `signal` aborted. The program then goes on. */
  waitForChild(child: Child, timeoutMs: number, signal?: AbortSignal): Exit | undefined;
  /** Kills the program, though not its descendants, and closes its pipes. Does nothing once it has ended. */
  killChild(child: Child): void;
  /** Taskflow's per-user folder, read afresh at each call. */
  agentDir(): string;

  /** For the times that callers see, and the rules that go by them. It follows a `Date` that a test has faked. */
  now(): number;
  /** For leases, and for whatever is compared with the times of files and processes. No fake moves it. */
  realNow(): number;
  monotonic(): number;
  /** 24 random hex digits. */
  random(): string;
  /** Returns early once `signal` aborts. */
  sleep(ms: number, signal?: AbortSignal): void;
  /** Lets the event loop run during long computations. */
  yieldToLoop(): void;
  /** Runs the operations, perhaps several at a time. If one throws, the call throws after all have ended. */
  all(ops: readonly Generator<Call, unknown, unknown>[]): unknown[];
  /**
   * Runs work that no caller waits for and that takes locks. A synchronous call cannot wait for its own thread, so on a
   * thread that makes such calls this blocks until the work is done.
   */
  background(op: Generator<Call, unknown, unknown>): unknown;
  /** Runs `tick` every `ms` without keeping the process alive, until the returned function is called. */
  every(ms: number, tick: () => Generator<Call, void, unknown>): () => void;
  /** Runs `last`, blocking, if the thread exits with status 0 before the returned function is called. */
  atExit(last: () => Generator<Call, void, unknown>): () => void;
  /**
   * Queues behind this thread's other operations that entered with the same key, and returns the function that lets
   * the next one in. Undefined if the time ran out or `signal` aborted. A blocking driver never queues.
   */
  lockKey(key: string | object, timeoutMs: number, signal?: AbortSignal): (() => void) | undefined;
}

export type Call = { [N in keyof Calls]: { name: N; args: Parameters<Calls[N]> } }[keyof Calls];
