// What a test may need that Windows, or Wine in its place, does not have. Helpers ask for what they use.
import { TestRunner } from "vitest";

export const ON_WINDOWS = process.platform === "win32";
const UNDER_WINE = ON_WINDOWS && process.env.WINEPREFIX !== undefined;

const LACKS = {
  shell: ON_WINDOWS && "Windows has no POSIX shell",
  signals: ON_WINDOWS && "on Windows a signal can only kill a process",
  modes: ON_WINDOWS && "Windows has no file modes",
  FIFOs: ON_WINDOWS && "Windows has no FIFOs among its files",
  listing: ON_WINDOWS && "the store cannot list processes on Windows",
  simulator: ON_WINDOWS && "the simulated disk has POSIX paths, so its Windows mode runs on the other systems",
  "/proc": process.platform !== "linux" && "only Linux has /proc",
  symlinks: UNDER_WINE && "Wine makes neither symlinks nor junctions",
  "start times": UNDER_WINE && "Wine has no PowerShell to tell when a process started",
  git: UNDER_WINE && "the Wine prefix has no Git for Windows",
};

export function has(feature) {
  if (!(feature in LACKS)) throw new Error(`no such feature: ${feature}`);
  return !LACKS[feature];
}

/** Skips the running test, and says why, if one of the features is missing. */
export function needs(...features) {
  const missing = features.find((feature) => !has(feature));
  if (!missing) return;
  const { context, meta } = TestRunner.getCurrentTest();
  // Vitest's own note is lost when a property test catches the skip.
  meta.skippedBecause = LACKS[missing];
  context.skip(LACKS[missing]);
}
