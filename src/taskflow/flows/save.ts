// Saving a definition, with or without its sidecar:
//
// 1. Encode both, so that a refusal comes before anything is touched.
// 2. If the flow lies in a file of another name or folder, take that `<file>.lock`, and check that it still does.
// 3. Otherwise take the lock of taskflow's file for that name, and choose a file that is not another flow's. If the choice
//    is another file, take its lock too.
// 4. Replace the definition by a rename. This is the commit.
// 5. Replace the sidecar in the same way.
//
// A crash leaves each file whole, at worst the new definition with the old sidecar, and perhaps one temp file.

import { parseJson } from "../../core/data/json.js";
import { quote, RunStoreError } from "../../core/index.js";
import { onWindows, permissionsOf, replaceFile, syncName } from "../../file/fs/index.js";
import { assertHeld, commit, type LockHandle, type LockWait, underLock } from "../../file/lock/index.js";
import { ABSENT, type Op, type Stat, sys, tolerate } from "../../file/sys/index.js";
import { encodeObject } from "./encode.js";
import { findFlow, readFlow } from "./find.js";
import { checkFlowName, type FlowFolder, flowPaths, isFlowName, shareFile, sidecarNextTo } from "./names.js";
import { parseObject, readBytes } from "./read.js";

export interface Writing {
  readonly wait: LockWait;
  readonly durable: boolean;
  /** Replaces a regular file, or makes a new one, and keeps its mode and owner. It follows links. */
  readonly replaceOwned: (path: string, data: Uint8Array) => void;
}

/** `meta` is wrapped, so that a sidecar of `undefined` is an error and not a save without one. */
export function* saveFlow(folder: FlowFolder, def: unknown, writing: Writing, meta?: { value: unknown }): Op<string> {
  const name = checkFlowName((def as { name?: unknown } | undefined)?.name);
  const homes = flowPaths(folder, name);
  const first = homes[0] as string;
  const bytes = encodeObject("the flow", def, first);
  const metaBytes = meta && encodeObject("the sidecar", meta.value, sidecarNextTo(first));

  function* write(lock: LockHandle, path: string): Op<string> {
    const metaPath = sidecarNextTo(path);
    const stat = yield* statReplaceable(path);
    if (metaBytes) yield* statReplaceable(metaPath);

    const target = stat?.kind === "link" && folder.scope === "user" ? yield* fileBehind(path) : undefined;
    if (target === undefined && stat && stat.kind !== "file") {
      // A link in a repository must not send the write elsewhere, so the link itself is replaced.
      yield* commit(lock, path, bytes, { durable: true });
    } else {
      yield* assertHeld(lock);
      // Windows has no owner to keep, and a scanner there blocks the first rename of any new file, so it must be retried.
      if (yield* onWindows()) yield* replaceFile(target ?? path, bytes, { durable: true });
      else writing.replaceOwned(target ?? path, bytes);
    }
    if (writing.durable) yield* syncName(target ?? path);
    if (metaBytes) yield* writeSidecar(lock, metaPath, metaBytes, writing.durable);
    return path;
  }

  // A listing warns of the files that are passed over here.
  const known = (yield* findFlow([folder], name, () => undefined))?.filePath;
  if (known !== undefined && !homes.includes(known)) {
    const written = yield* underLock(`${known}.lock`, writing.wait, function* (lock) {
      const now = yield* readFlow(known, folder.scope);
      return now.ok && now.value.name === name ? yield* write(lock, known) : undefined;
    });
    if (written !== undefined) return written;
  }
  return yield* underLock(`${first}.lock`, writing.wait, function* (lock) {
    const path = yield* chooseFile(folder, name);
    return yield* path === first
      ? write(lock, path)
      : underLock(`${path}.lock`, writing.wait, (own) => write(own, path));
  });
}

export function* writeSidecar(lock: LockHandle, path: string, bytes: Uint8Array, durable: boolean): Op<void> {
  yield* commit(lock, path, bytes, { durable, permissions: permissionsOf(yield* sys.lstat(path)) });
  if (durable) yield* syncName(path);
}

export function* statReplaceable(path: string): Op<Stat | undefined> {
  const stat = yield* sys.lstat(path);
  if (stat?.kind !== "folder") return stat;
  throw new RunStoreError("UNSAFE_PATH", `${quote(path)} is a folder; move it out of the way`, { path });
}

function* fileBehind(link: string): Op<string | undefined> {
  const target = yield* tolerate([...ABSENT, "ELOOP"], sys.realpath(link));
  return target !== undefined && (yield* sys.lstat(target))?.kind === "file" ? target : undefined;
}

/** The file that has the flow already, or else the first that is free. So a flow stays beside its sidecar. */
export function* chooseFile(folder: FlowFolder, name: string): Op<string> {
  const free: string[] = [];
  let taken = { path: "", holder: "" };
  for (const [slot, path] of flowPaths(folder, name).entries()) {
    const bytes = yield* readBytes(path);
    const holder = bytes.ok ? nameIn(path, bytes.value, name) : undefined;
    // A file with this name's hash is this flow's, however broken it is.
    if (holder === name || (slot > 0 && bytes.ok && holder === undefined)) return path;
    if (holder === undefined) free.push(path);
    else taken = { path, holder };
  }
  if (free[0] !== undefined) return free[0];
  const { path, holder } = taken;
  const message = `the flow ${quote(name)} would overwrite ${quote(holder)}, which is kept in ${quote(path)}; rename that file`;
  throw new RunStoreError("NAME_CONFLICT", message, { path });
}

function nameIn(path: string, bytes: Buffer, wanted: string): string | undefined {
  const parsed = parseObject(path, bytes);
  const name = parsed.ok ? parsed.value.name : nameInBrokenFile(bytes.toString(), wanted);
  return isFlowName(name) ? name : undefined;
}

/** A save may mend its own broken file, but a typing slip must not cost another flow its definition. */
function nameInBrokenFile(text: string, wanted: string): string | undefined {
  const [, literal = ""] = /"name"\s*:\s*("(?:[^"\\\n]|\\.){1,1000}")/.exec(text) ?? [];
  const name = parseJson(literal);
  return name.ok && isFlowName(name.value) && shareFile(name.value, wanted) ? name.value : undefined;
}
