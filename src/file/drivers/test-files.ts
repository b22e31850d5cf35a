// Testing the content of many small files. With one buffer for all and no `fstat`, this costs less than reading them.

import fs from "node:fs";
import { KIB } from "../../core/index.js";
import { errnoOf } from "../../os/errno.js";
import type { Native, Op } from "../sys/index.js";
import { ask } from "./native.js";

type Test = (content: Buffer) => boolean;
type Verdict = boolean | undefined;

const MAX_BYTES = 128 * KIB;
/** Bounds both how long a batch holds the event loop and how many descriptors it has open. */
const FILES_AT_ONCE = 16;
const FLAGS = fs.constants.O_RDONLY | fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK;

let shared: Buffer | undefined;

function unread(error: unknown): undefined {
  if (errnoOf(error) === undefined) throw error;
}

function testInPlace(path: string, test: Test): Verdict {
  shared ??= Buffer.allocUnsafe(MAX_BYTES);
  try {
    const fd = fs.openSync(path, FLAGS);
    try {
      for (let size = 0; size < MAX_BYTES; ) {
        const count = fs.readSync(fd, shared, size, MAX_BYTES - size, size);
        if (count === 0) return test(shared.subarray(0, size));
        size += count;
      }
      return undefined;
    } finally {
      fs.closeSync(fd);
    }
  } catch (error) {
    return unread(error);
  }
}

export function* testFiles(paths: readonly string[], test: Test): Op<Verdict[]> {
  const verdicts: Verdict[] = [];
  for (let start = 0; start < paths.length; start += FILES_AT_ONCE) {
    const few = paths.slice(start, start + FILES_AT_ONCE);
    const request: Native<Verdict[]> = {
      slow: false,
      inPlace: () => few.map((path) => testInPlace(path, test)),
      // In the pool a trip costs more than all that this saves, so the caller reads them.
      inPool: async () => few.map(() => undefined),
    };
    verdicts.push(...(yield* ask(request)));
  }
  return verdicts;
}
