import { expect, test } from "vitest";
import { ClaimedRun } from "../../src/core/claims/claimed-run.ts";
import { measure } from "../../src/core/data/encode.ts";
import { MAX_LOCK_BYTES } from "../../src/core/limits.ts";
import { recovered } from "../../src/core/queue/transitions.ts";
import { CLAIMED_RUN, encodeRun, STORED_RUN } from "../../src/core/runs/encode.ts";
import { encodePatch } from "../../src/core/runs/patch.ts";
import { aRun } from "../support/kit.js";
import { newRunsDir } from "../support/stores.js";
import { startWorker } from "../support/worker.js";

test("input past a limit is refused in a heap that is far too small for its text", async () => {
  const body = `
    const store = runstore.openStoreSync(input.dir, { durability: "process" });
    const live = store.claimRun("live", { create: { flowName: "f" } });
    const texts = Array(400).fill("x".repeat(1 << 20));
    const tree = Array.from({ length: 60 }).reduce((inner) => ({ left: inner, right: inner }), {});
    const calls = [
      () => store.saveRun({ flowName: "f", status: "failed", texts }),
      () => store.saveRun({ flowName: "f", status: "failed", error: new AggregateError(texts), tree }),
      () => store.claimRun("other", { create: { flowName: "f", tree } }),
      () => live.checkpoint({ tree }),
      () => live.finish("failed", { step: new Error("x", { cause: texts }) }),
      () => store.appendEvents("live", [{ bytes: Buffer.alloc(20e6) }]),
      () => store.appendEvents("live", [{ escaped: Array(8).fill("\\0".repeat(1 << 20)) }]),
      () => store.appendEvents("live", texts.map((text) => ({ text }))),
    ];
    for (const call of calls) try { call(); say("accepted"); } catch (error) { say(error.code); }
    say(live.finish("completed").status);`;
  const env = { ...process.env, NODE_OPTIONS: "--max-old-space-size=48" };
  const worker = startWorker(body, { dir: newRunsDir() }, { env });
  expect(await worker.ended).toBe(0);
  expect(worker.heard).toEqual([...Array(8).fill("LIMIT_EXCEEDED"), "completed"]);
});

test("patches are appended only while the run that they make can be written, and then recovered", () => {
  const run = aRun("job", { status: "running" });
  const claimed = new ClaimedRun(run);
  const unseen = CLAIMED_RUN.maxBytes - 20_000;
  claimed.written(run, unseen + encodeRun(run).length);
  let [logBytes, count] = [0, 0];
  for (; ; count++) {
    const patch = encodePatch({ phases: { [count]: [[[[["é"]]]]] } }, run);
    logBytes += Buffer.byteLength(patch.text);
    if (!claimed.mayAppend([patch], logBytes)) break;
    claimed.appended([patch], run.updatedAt);
  }
  expect(count).toBeGreaterThan(50);
  measure(claimed.run, { ...CLAIMED_RUN, maxBytes: CLAIMED_RUN.maxBytes - unseen });
  const ended = recovered(claimed.run, "x".repeat(MAX_LOCK_BYTES), run.updatedAt);
  const growth = encodeRun(ended).length - encodeRun(claimed.run).length;
  expect(CLAIMED_RUN.maxBytes + growth).toBeLessThan(STORED_RUN.maxBytes);
});
