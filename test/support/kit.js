// Small helpers for tests that use the real file system.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { onTestFinished } from "vitest";

export const MINUTE = 60_000;
export const DAY = 24 * 60 * MINUTE;

/** How many cases a property test tries. RUNSTORE_TEST_SCALE multiplies it for the long mode. */
export const cases = (quick) => ({ numRuns: Math.ceil(quick * Number(process.env.RUNSTORE_TEST_SCALE ?? 1)) });

/** An empty folder that is removed when the test ends. */
export function tempDir() {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "runstore-test-")));
  onTestFinished(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return dir;
}

/** Writes text or bytes as they are, and anything else as indented JSON. */
export function put(file, content) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  const raw = typeof content === "string" || content instanceof Uint8Array;
  fs.writeFileSync(file, raw ? content : JSON.stringify(content, null, 2));
  return file;
}

export function backdate(file, ageMs) {
  const when = new Date(Date.now() - ageMs);
  fs.lutimesSync(file, when, when);
  return file;
}

export function aRun(runId, fields = {}) {
  const { updatedAt = Date.now() } = fields;
  return { runId, flowName: "flow", status: "completed", createdAt: updatedAt, updatedAt, ...fields };
}

/** The `code` of what a synchronous call throws. */
export const codeOf = (action) => {
  try {
    action();
  } catch (error) {
    return error.code;
  }
  return "nothing was thrown";
};
