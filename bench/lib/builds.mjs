// Builds of this project, to compare with each other.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

export const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));
export const RELEASE_0_2_0 = "6e4d9ac";

/** A commit is built with this checkout's dependencies. */
export function checkoutOf(against, root) {
  if (fs.existsSync(path.join(against, "dist"))) return path.resolve(against);
  const dir = fs.mkdtempSync(path.join(root, "checkout-"));
  execFileSync("git", ["archive", "--output", `${dir}.tar`, against], { cwd: CHECKOUT });
  execFileSync("tar", ["-xf", `${dir}.tar`], { cwd: dir });
  fs.symlinkSync(path.join(CHECKOUT, "node_modules"), path.join(dir, "node_modules"), "junction");
  execFileSync(process.execPath, ["scripts/bundle.mjs"], { cwd: dir });
  return dir;
}

export async function importBuild(checkout) {
  const entry = (name) => import(pathToFileURL(path.join(checkout, "dist", name)));
  return { ...(await entry("index.js")), ...(await entry("postgres.js")) };
}
