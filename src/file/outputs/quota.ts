// Making room for an output to grow, under its run's lock:
//
// 1. If the run has a tally that shows room, raise it.
// 2. Otherwise count the folder as it is now, which alone can refuse. Keep the result as the tally if outputs are many.
//
// The caller then writes. A crash in between leaves the tally too high, which costs a recount. The tally is not synced,
// so a power cut can leave it too low until the next recount.

import { sep } from "node:path";
import { KIB } from "../../core/index.js";
import { formatTally, grows, parseTally, type Resize, raise, recount, type Tally } from "../../core/outputs/tally.js";
import {
  closing,
  createFile,
  decodeRecord,
  encodeRecord,
  openRegular,
  readAt,
  removeFile,
  writeAll,
} from "../fs/index.js";
import type { File, Op } from "../sys/index.js";
import { type HeldOutput, PRIVATE_FILE, TALLY_NAME, usageOf } from "./folder.js";

/** Up to here, counting costs about as much as keeping a tally. */
const FEW_OUTPUTS = 16;

const encode = (tally: Tally): Buffer => encodeRecord(formatTally(tally));

/** Throws unless the output may get this size. With `upload`, it is the size of that lock's stage. */
export function* makeRoom(output: HeldOutput, from: number | undefined, to: number, upload?: string): Op<void> {
  const { store, folder, name } = output;
  const resize = { name, from, to, isUpload: upload !== undefined };
  if (!grows(resize)) return;
  const path = folder + sep + TALLY_NAME;
  const opened = yield* openRegular(path, "update");
  // One with a second name is also a backup's.
  const isOwn = opened !== undefined && opened.stat.nlink <= 1;
  if (opened && (yield* closing(opened.file, raiseIn(isOwn ? opened.file : undefined, output, resize)))) return;

  const tally = recount(yield* usageOf(store, folder, upload), resize, store.outputs);
  if (opened) yield* removeFile(path);
  if (tally.count > FEW_OUTPUTS) yield* createFile(path, encode(tally), { permissions: PRIVATE_FILE });
}

function* raiseIn(file: File | undefined, { store }: HeldOutput, resize: Resize): Op<boolean> {
  if (!file) return false;
  const text = decodeRecord((yield* readAt(file, 0, KIB)).toString("latin1").trim());
  const tally = raise(parseTally(text), resize, store.outputs);
  if (tally) yield* writeAll(file, encode(tally), 0);
  return tally !== undefined;
}
