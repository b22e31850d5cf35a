// What a power cut may do to a claim whose name, or whose removal, has not been synced.
import { expect, test } from "vitest";
import { filesIn, job, next, open, queued, reboot, state, story, world } from "./kit.js";

test(
  "a run that was saved after its claim had ended is not taken for abandoned after a power cut",
  story(() => {
    const store = open();
    store.claimRun("a", { create: { flowName: "f" } }).finish("failed");
    store.updateRun("a", (run) => ({ ...run, status: "running" }));
    expect([reboot().recoverRuns().recovered, state("a")]).toEqual([[], "running"]);
  }),
);

test.each(["running", "blocked"])(
  "a %s run of the queue whose claim is lost to a power cut goes on, and keeps its exclusive key",
  story((status) => {
    const options = { exclusive: "k", maxAttempts: 3 };
    const store = queued(["a", options]);
    store.claimNext().checkpoint({ status });
    store.enqueue(job("b"), { ...options, priority: 9 });
    const worker = reboot();
    // The simulated disk keeps a rename once either folder is synced, which a real one need not.
    for (const path of filesIn("live")) world.disk.remove(path);
    expect([next(worker), next(worker)]).toEqual(["a", undefined]);
  }),
);
