import { dirname } from "node:path";
import type { Op } from "../sys/op.js";
import { syncFolder } from "./folders.js";
import { newTempPath } from "./temp.js";
import { createFile, discard, rename, type WriteOptions } from "./write.js";

/** Gives `path` new content in one step, without a lock. A link at that name is replaced, not followed. */
export function* replaceFile(path: string, data: Uint8Array, options: WriteOptions = {}): Op<void> {
  const temp = yield* newTempPath(path);
  yield* createFile(temp, data, options);
  try {
    yield* rename(temp, path);
  } catch (error) {
    yield* discard(temp);
    throw error;
  }
  if (options.durable) yield* syncFolder(dirname(path));
}
