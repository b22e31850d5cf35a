// The limits under which a run's outputs were cut. A reader with other limits needs them to find the marks.
// A limit is recorded before the cut is published, and read after the output is opened.

import { sep } from "node:path";
import { KIB } from "../../core/index.js";
import { parseLimits, withLimit } from "../../core/outputs/truncate.js";
import { readFile, syncName } from "../fs/index.js";
import { commit } from "../lock/index.js";
import type { Op } from "../sys/index.js";
import { CUT_LIMITS_NAME, type HeldOutput, PRIVATE_FILE } from "./folder.js";

export function* readCutLimits(folder: string): Op<number[]> {
  const content = yield* readFile(folder + sep + CUT_LIMITS_NAME, KIB);
  return parseLimits(typeof content === "string" ? undefined : content.bytes.toString("latin1"));
}

export function* recordCutLimit({ store, folder, lock }: HeldOutput): Op<void> {
  const { durable, outputs } = store;
  const text = withLimit(yield* readCutLimits(folder), outputs.maxOutputBytes);
  if (text === undefined) return;
  yield* commit(lock, folder + sep + CUT_LIMITS_NAME, Buffer.from(text), { durable, permissions: PRIVATE_FILE });
  if (durable) yield* syncName(folder + sep + CUT_LIMITS_NAME);
}
