import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { asyncStore, newRunsDir, syncStore } from "../../support/stores.js";

test("a waiting worker gets a run whose enqueuer never confirmed it in the journal", async () => {
  const dir = newRunsDir();
  const [worker, other] = [await asyncStore(dir), syncStore(dir)];
  other.saveRun({ runId: "earlier", flowName: "flow", status: "completed" });
  other.close();
  expect(await worker.claimNext()).toBeUndefined();
  const waiting = worker.claimNext({ wait: true, timeoutMs: 20_000 });
  // Past its first poll.
  await sleep(100);

  const { writeSync } = fs;
  const isConfirmation = (data) => /^\n\w{8} S /.test(Buffer.from(data).toString());
  const spy = vi.spyOn(fs, "writeSync");
  onTestFinished(() => spy.mockRestore());
  spy.mockImplementation((fd, data, ...rest) => (isConfirmation(data) ? data.length : writeSync(fd, data, ...rest)));
  syncStore(dir).enqueue({ runId: "job", flowName: "flow" });
  spy.mockRestore();
  expect((await waiting).run.runId).toBe("job");
});
