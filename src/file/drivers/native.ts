// Requests to Node, each described once for the calling thread and for the thread pool.

import type { ChildProcess } from "node:child_process";
import fs from "node:fs";
import { whenAborted } from "../../core/async/abort.js";
import { after } from "../../core/async/clock.js";
import { MIB } from "../../core/index.js";
import { errnoOf } from "../../os/errno.js";
import { type Child, type Exit, type File, type Native, type Op, SysError, sys } from "../sys/index.js";

type Loose = (...args: unknown[]) => unknown;
type FsName = { [N in keyof typeof fs]: `${N}Sync` extends keyof typeof fs ? N : never }[keyof typeof fs];

export const IS_WINDOWS = process.platform === "win32";

/** Each function is looked up on `fs` when called, so that hosts can wrap it. Callbacks cost less than `fs.promises`. */
function fsFunction(name: FsName, slow: boolean) {
  const functions = fs as unknown as Record<string, Loose>;
  const syncName = `${name}Sync`;
  return <V, T = V>(args: unknown[], finish?: (value: V) => T, isSlow = slow): Native<T> => ({
    slow: isSlow,
    inPlace() {
      const value = (functions[syncName] as Loose)(...args);
      return (finish ? finish(value as V) : value) as T;
    },
    inPool: () => fromCallback<V>((done) => (functions[name] as Loose)(...args, done)).then(finish),
  });
}

export function fsFunctions<Name extends FsName>(slow: boolean, ...names: Name[]) {
  const pairs = names.map((name) => [name, fsFunction(name, slow)]);
  return Object.fromEntries(pairs) as Record<Name, ReturnType<typeof fsFunction>>;
}

export function fromCallback<T>(start: (done: (error: Error | null, value: T) => void) => unknown): Promise<T> {
  return new Promise((resolve, reject) => start((error, value) => (error ? reject(error) : resolve(value))));
}

export const ask = <T>(request: Native<T>): Op<T> => sys.native(request) as Op<T>;

const BRIEF_RETRIES = 8;

/** Repeats an attempt for 255 ms while it is refused with one of these codes. */
export function* outlasting<T>(codes: readonly string[], attempt: () => Op<T>): Op<T> {
  for (let retry = 0; ; retry++) {
    try {
      return yield* attempt();
    } catch (error) {
      if (!codes.includes(errnoOf(error) ?? "") || retry === BRIEF_RETRIES) throw error;
      yield* sys.sleep(2 ** retry);
    }
  }
}

export interface Launch {
  readonly cwd: string;
  readonly env: NodeJS.ProcessEnv;
  readonly timeout?: number;
}

/** Enough for the names of a million files. */
const MAX_OUTPUT_BYTES = 256 * MIB;

export const OUTPUT = { encoding: "utf8", maxBuffer: MAX_OUTPUT_BYTES, windowsHide: true } as const;

const cutShort = (program: string, error: unknown): SysError =>
  new SysError(errnoOf(error) ?? "EINTR", "run", program, error);

interface Running {
  readonly child: ChildProcess;
  readonly exit: Promise<Exit>;
}

/** Starts a program with no shell and no input. */
export function startProgram(program: string, args: readonly string[], launch: Launch): Child & { handle: Running } {
  const { execFile } = process.getBuiltinModule("node:child_process");
  let settle: (exit: Exit | Promise<Exit>) => void;
  const exit = new Promise<Exit>((resolve) => (settle = resolve));
  let child: ChildProcess;
  try {
    child = execFile(program, args, { ...launch, ...OUTPUT }, (error, stdout, stderr) => {
      const status = error ? error.code : 0;
      // A program that catches the signal of a timeout still exits with a status.
      const hasEndedItself = typeof status === "number" && !error?.killed;
      settle(hasEndedItself ? { status, stdout, stderr } : Promise.reject(cutShort(program, error)));
    });
  } catch (error) {
    throw cutShort(program, error);
  }
  child.stdin?.end();
  // Nobody waits for a program that was given up on.
  exit.catch(() => undefined);
  return { pid: child.pid, handle: { child, exit } };
}

export function waitForChild({ handle }: Child, timeoutMs: number, signal?: AbortSignal): Native<Exit | undefined> {
  async function wait(): Promise<Exit | undefined> {
    const undo: (() => void)[] = [];
    try {
      return await new Promise<Exit | undefined>((resolve, reject) => {
        const giveUp = (): void => resolve(undefined);
        undo.push(after(timeoutMs, giveUp), whenAborted(signal, giveUp));
        (handle as Running).exit.then(resolve, reject);
        if (signal?.aborted) giveUp();
      });
    } finally {
      for (const each of undo) each();
    }
  }
  function inPlace(): never {
    throw new SysError("ENOSYS", "waitForChild", undefined);
  }
  return { slow: true, external: true, inPlace, inPool: wait };
}

export function killChild({ handle }: Child): void {
  const { child } = handle as Running;
  if (child.pid !== undefined) child.kill("SIGKILL");
  // A descendant may hold the other ends, which would keep this process alive.
  child.stdout?.destroy();
  child.stderr?.destroy();
}

/** Runs a program with no shell and no input. Throws unless it ends of its own accord. */
export function runProgram(program: string, args: readonly string[], launch: Launch): Op<Exit> {
  return ask({
    slow: true,
    external: true,
    inPlace() {
      const { spawnSync } = process.getBuiltinModule("node:child_process");
      const { error, status, stdout, stderr } = spawnSync(program, args, { ...launch, ...OUTPUT });
      if (error || status === null) throw cutShort(program, error);
      return { status, stdout, stderr };
    },
    inPool: async () => startProgram(program, args, launch).handle.exit,
  });
}

/** Node frees a request only when the event loop turns, which in a blocking program it may never do. */
const MAX_CLOSING = 256;
let closing = 0;

export function closeLater({ fd }: File): void {
  try {
    if (closing < MAX_CLOSING) {
      fs.close(fd, () => closing--);
      closing++;
    } else fs.closeSync(fd);
  } catch {
    // The file was only read, so a failure loses nothing.
  }
}
