// Earlier releases, built from the repository's history.
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { buildSync } from "esbuild";
import { tempDir } from "./kit.js";

const ROOT = path.resolve(import.meta.dirname, "../..");

/** The release of file format 1 and of PostgreSQL schema 1. */
export const VERSION_1 = "ef3ba85";
/** The release of file format 2 and of PostgreSQL schema 2. */
export const VERSION_2 = "6e4d9ac";

/** A shallow clone or a tarball lacks it. */
export const hasCommit = (commit) =>
  spawnSync("git", ["cat-file", "-e", `${commit}^{commit}`], { cwd: ROOT }).status === 0;

/** Gives the URL of a module that exports the release's main entry point and its PostgreSQL one. */
export function buildRelease(commit) {
  const dir = tempDir();
  const archive = execFileSync("git", ["archive", commit, "src"], { cwd: ROOT, maxBuffer: Infinity });
  execFileSync("tar", ["-x"], { cwd: dir, input: archive });
  fs.symlinkSync(path.join(ROOT, "node_modules"), path.join(dir, "node_modules"), "junction");
  const contents = 'export * from "./src/index.ts"; export { openPostgresStore } from "./src/postgres/index.ts";';
  const outfile = path.join(dir, "release.mjs");
  const alias = { "#jsonc-parser": "jsonc-parser" };
  const settings = { bundle: true, packages: "external", format: "esm", platform: "node", target: "node20" };
  buildSync({ stdin: { contents, resolveDir: dir }, outfile, alias, ...settings });
  return pathToFileURL(outfile).href;
}
