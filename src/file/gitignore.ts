// What git sees of a store. A folder that `openStore` creates is ignored whole, since a stash or a checkout would put
// runs back into earlier states. In any other, git sees run files, traces and the policy, which some people commit.
// Each `.gitignore` ignores itself, so a clean checkout stays clean. None is rewritten: it may have been edited.

import { KIB } from "../core/index.js";
import { createFile, readFile, removeFile } from "./fs/index.js";
import { metaPath, pathOf, type Root } from "./layout.js";
import { faultOf, type Op, sys, tolerate } from "./sys/index.js";

export const GITIGNORE = ".gitignore";
/** Folders only, since a flow may be called "ws". */
const WORKSPACES_PATTERN = "/ws/*/";

/** An allow-list, so that it also covers what later versions keep there. */
const IN_META = ["*", "!/config.jsonc"];
/** Not an allow-list: the root may hold a user's files, and a `!` would overrule the project's own patterns. */
const IN_ROOT = [
  `/${GITIGNORE}`,
  "/index.json",
  "/ctx/*/",
  WORKSPACES_PATTERN,
  "*.json.lock",
  "*.trace.jsonl.lock",
  "*.lock.stolen",
  "*.lock.steal.*",
  "*.lock.stale.*",
  "*.[0-9]*.*.tmp",
];
const IN_WORKSPACES = [`/${GITIGNORE}`, "/*/"];

function create(path: string, patterns: readonly string[]): Op<void> {
  const text = ["# Written by runstore, which keeps any changes that you make.", ...patterns, ""].join("\n");
  return tolerate("EEXIST", createFile(path, Buffer.from(text)));
}

/** A crash leaves an empty file, which is removed here. */
function* isWritten(path: string): Op<boolean> {
  const stat = yield* sys.lstat(path);
  if (stat?.size === 0) yield* removeFile(path);
  return stat !== undefined && stat.size > 0;
}

export function* ignoreWholeStore(store: Root): Op<void> {
  const path = pathOf(store, [GITIGNORE]);
  if (!(yield* isWritten(path))) yield* create(path, ["*"]);
}

/** Gives false if it has to be tried again. No failure here may fail the write that follows. */
export function* ignoreInGit(store: Root): Op<boolean> {
  function* write(): Op<void> {
    if (yield* isWritten(metaPath(store, GITIGNORE))) return;
    yield* faultOf(create(pathOf(store, [GITIGNORE]), IN_ROOT));
    yield* faultOf(ignoreWorkspaces(store));
    // Last, because it stands for all three.
    yield* create(metaPath(store, GITIGNORE), IN_META);
  }
  return !(yield* faultOf(write()));
}

/** For a root whose `.gitignore` is the user's own, or was deleted. */
export function* ignoreWorkspaces(store: Root): Op<void> {
  if ((yield* sys.lstat(pathOf(store, ["ws"])))?.kind !== "folder") return;
  const inRoot = yield* readFile(pathOf(store, [GITIGNORE]), 64 * KIB);
  if (typeof inRoot !== "string" && ["*", WORKSPACES_PATTERN].some((line) => inRoot.bytes.includes(`\n${line}\n`)))
    return;
  const path = pathOf(store, ["ws", GITIGNORE]);
  if (!(yield* isWritten(path))) yield* create(path, IN_WORKSPACES);
}
