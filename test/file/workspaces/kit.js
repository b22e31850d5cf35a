import fs from "node:fs";
import path from "node:path";
import { git, newRepository, ownAgentDir } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { asyncStore } from "../../support/stores.js";

export const REMOVED = { removed: true };

/** A store whose run "job" has a worktree. `options` go to `workspaceDir`. */
export async function withWorktree({ open = asyncStore, dir, repo = newRepository(), name = "w", ...options } = {}) {
  const agent = ownAgentDir();
  const store = await open(dir);
  await store.saveRun(aRun("job"));
  const ws = await store.workspaceDir("job", name, { worktreeOf: repo, ...options });
  return { agent, store, repo, ws, remove: (removal) => store.removeWorkspace("job", name, removal) };
}

export function putScript(file, text) {
  fs.chmodSync(put(file, `#!/bin/sh\n${text}\n`), 0o755);
  return file;
}

/** A program that leaves a file when it is run. */
export function tripwire() {
  const dir = tempDir();
  const program = putScript(path.join(dir, "program"), `touch "${dir}/ran"\ncat`);
  return { program, hasRun: () => fs.existsSync(path.join(dir, "ran")) };
}

export const touch = (file) => fs.utimesSync(file, 1000, 1000);
export const textIn = (...parts) => fs.readFileSync(path.join(...parts), "utf8");

export function commitIn(folder, message = "work") {
  git(folder, "commit", "--quiet", "--all", "--allow-empty", "-m", message);
  return git(folder, "rev-parse", "HEAD");
}

export function withSubmodule(repo, library, name = "vendor/lib") {
  git(repo, "submodule", "add", "--quiet", `file://${library}`, name);
  commitIn(repo, "submodule");
  return repo;
}
