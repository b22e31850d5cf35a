import { expect, test } from "vitest";
import { HeldRuns } from "../../src/api/held-runs.ts";
import { ClaimedRun } from "../../src/core/claims/claimed-run.ts";

function claimedOn(attempt) {
  const queue = { priority: 0, queuedAt: 0, serial: 0, maxAttempts: 2 };
  const run = { runId: "r", flowName: "flow", status: "running", $runstore: { attempt, queue } };
  const claimed = new ClaimedRun(run);
  claimed.written(run, 0);
  return claimed;
}

test("every later claim waits for the one checkpoint that takes `alone` back", () => {
  const [held, notes] = [new HeldRuns(), []];
  const checkpoint = ({ alone }) => notes.push(alone);
  expect([2, 1, 2].map((attempt) => held.add(claimedOn(attempt), checkpoint))).toEqual([1, 2, 2]);
  expect(notes).toEqual([true, false]);
});
