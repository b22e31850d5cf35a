// For a system call that takes many steps: it is written once, and each driver takes the steps in its own way.
import fs from "node:fs";
import { MIB } from "../model/limits.js";
import type { Exit } from "../sys/calls.js";
import { SysError } from "../sys/failure.js";
import { errnoOf } from "./node.js";

interface Step<T> {
  sync(): T;
  async(): Promise<T>;
}

export type Steps<T> = Generator<Step<unknown>, T, unknown>;

function* step<T>(ways: Step<T>): Steps<T> {
  return (yield ways) as T;
}

export function stepSync<T>(steps: Steps<T>): T {
  let next = steps.next();
  while (!next.done) {
    let result: unknown;
    try {
      result = next.value.sync();
    } catch (error) {
      next = steps.throw(error);
      continue;
    }
    next = steps.next(result);
  }
  return next.value;
}

export async function stepAsync<T>(steps: Steps<T>): Promise<T> {
  let next = steps.next();
  while (!next.done) {
    next = await next.value.async().then(
      (result) => steps.next(result),
      (error) => steps.throw(error),
    );
  }
  return next.value;
}

export const readNames = (path: string): Steps<string[]> =>
  step({ sync: () => fs.readdirSync(path), async: () => fs.promises.readdir(path) });

export const readText = (path: string): Steps<string> =>
  step({ sync: () => fs.readFileSync(path, "utf8"), async: () => fs.promises.readFile(path, "utf8") });

export const readLink = (path: string): Steps<string> =>
  step({ sync: () => fs.readlinkSync(path), async: () => fs.promises.readlink(path) });

export interface Launch {
  readonly cwd: string;
  readonly env: NodeJS.ProcessEnv;
  readonly timeout: number;
}

/** Enough for the names of a million files. */
const MAX_OUTPUT_BYTES = 256 * MIB;

/** Runs a program with no shell and no input. Throws unless it ends of its own accord. */
export function runProgram(program: string, args: readonly string[], launch: Launch): Steps<Exit> {
  const { execFile, spawnSync } = process.getBuiltinModule("node:child_process");
  const options = { ...launch, encoding: "utf8", maxBuffer: MAX_OUTPUT_BYTES, windowsHide: true } as const;
  const cutShort = (error: unknown): SysError => new SysError(errnoOf(error) ?? "EINTR", "run", program, error);
  return step({
    sync() {
      const { error, status, stdout, stderr } = spawnSync(program, args, options);
      if (error || status === null) throw cutShort(error);
      return { status, stdout, stderr };
    },
    async: () =>
      new Promise((resolve, reject) => {
        execFile(program, args, options, (error, stdout, stderr) => {
          const status = error ? error.code : 0;
          // A program that catches the signal of a timeout still exits with a status.
          if (typeof status === "number" && !error?.killed) resolve({ status, stdout, stderr });
          else reject(cutShort(error));
        }).stdin?.end();
      }),
  });
}
