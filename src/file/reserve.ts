// Room that the store holds back, so that it can still delete once its disk is full. A deletion needs locks, a
// tombstone, a bin and a record in the journal, and each of them takes a block or an inode.
//
// 1. A process's first write makes the pieces that are missing.
// 2. When a call of a deletion fails for want of room, one piece is removed and the call is made again.
// 3. Afterwards the deletion makes the pieces anew, from the room that its locks have given back.
//
// Pieces go one at a time, because a writer that keeps trying would take whatever lies free. Nothing else depends on
// them: after a crash some are missing or short, until step 1.

import { sep } from "node:path";
import { KIB } from "../core/index.js";
import { type Context, ensureMetaFolder, hasMetaFolder } from "./context.js";
import { createFile, fileSystemAt, removeFile } from "./fs/index.js";
import { metaPath } from "./layout.js";
import { type Call, failedWith, faultOf, intercept, type Op, perform, sys } from "./sys/index.js";

const FOLDER = "._reserve";
/** A deletion has at most seven names in use at once. */
const PIECES = 8;
const PIECE_BYTES = 8 * KIB;
/** XFS refuses a new name unless it has room for the worst case, which is some fifty blocks. */
const XFS_PIECE_BYTES = 64 * KIB;

const NO_ROOM = ["ENOSPC", "EDQUOT"];
/** These change nothing when they fail. A sync that has failed may report success the second time. */
const REPEATABLE = new Set<Call["name"]>(["open", "write", "mkdir", "link", "rename", "unlink", "rmdir"]);

const piecesOf = (store: Context): string[] =>
  Array.from({ length: PIECES }, (_, slot) => metaPath(store, FOLDER) + sep + slot);

/** Zeros would take no room on a file system that compresses. */
function* newPiece(store: Context): Op<Uint8Array> {
  const isXfs = (yield* fileSystemAt(yield* sys.realpath(store.root))) === "xfs";
  const bytes = new Uint8Array(isXfs ? XFS_PIECE_BYTES : PIECE_BYTES);
  for (let at = 0, state = 1; at < bytes.length; at++) {
    state = (state * 48271) % 0x7fffffff;
    bytes[at] = state >> 8;
  }
  return bytes;
}

function* fill(store: Context): Op<void> {
  yield* ensureMetaFolder(store, FOLDER);
  const pieces = piecesOf(store);
  let content: Uint8Array | undefined;
  for (const [slot, stat] of (yield* sys.lstatAll(pieces)).entries()) {
    if (stat?.kind === "file" && stat.size >= PIECE_BYTES) continue;
    if (stat) yield* removeFile(pieces[slot] as string);
    content ??= yield* newPiece(store);
    yield* createFile(pieces[slot] as string, content);
  }
}

/** Call after a write. A failure is left to the next one. */
export function* keepReserve(store: Context): Op<void> {
  store.hasReserve ||= !(yield* faultOf(fill(store)));
}

/** False if no piece is left. */
function* spendPiece(store: Context): Op<boolean> {
  const pieces = (yield* hasMetaFolder(store, FOLDER)) ? piecesOf(store) : [];
  const piece = pieces[(yield* sys.lstatAll(pieces)).findIndex((stat) => stat?.kind === "file")];
  return piece !== undefined && !(yield* faultOf(removeFile(piece)));
}

/** Runs an operation that frees room, and lets it draw on the reserve. */
export function* withReserve<T>(store: Context, op: Op<T>): Op<T> {
  let hasSpent = false;
  function* handle(call: Call): Op<unknown> {
    for (let tries = 0; ; tries++) {
      try {
        return yield* perform(call);
      } catch (error) {
        const mayHelp = failedWith(error, NO_ROOM) && REPEATABLE.has(call.name) && tries < PIECES;
        if (!mayHelp || !(yield* spendPiece(store))) throw error;
        hasSpent = true;
      }
    }
  }
  try {
    return yield* intercept(op, handle);
  } finally {
    if (hasSpent) store.hasReserve = !(yield* faultOf(fill(store)));
  }
}
