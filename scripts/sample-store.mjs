// Fills a store with a made-up day of an agent's work, for the dashboard's screenshots.
const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];
const FLOWS = ["review", "review", "triage", "fix-issue", "review", "test"];
const ERRORS = [
  "the model answered 529: overloaded",
  "3 tests failed in checkout.test.ts",
  "the step timed out after 10m",
];

export const SHOWN_RUN = "fix-issue-m4x1qa-7c41e2";

let seed = 7;
function random() {
  seed = (seed * 48_271) % 2_147_483_647;
  return seed / 2_147_483_647;
}

const idOf = (flow, time) => `${flow}-${Math.floor(time).toString(36).slice(2)}-${random().toString(16).slice(2, 8)}`;
const save = (store, run) => store.saveRun(run, { keepUpdatedAt: true });

/** The store takes a run's times from `Date.now`. */
async function asOf(time, write) {
  const { now } = Date;
  Date.now = () => time;
  try {
    return await write();
  } finally {
    Date.now = now;
  }
}

async function addHistory(store, now) {
  for (let hour = 24; hour >= 1; hour--) {
    const runs = 6 + Math.round(9 * (1 + Math.cos(hour / 3.2 - 1)) + random() * 7);
    for (let n = 0; n < runs; n++) {
      const flowName = FLOWS[Math.floor(random() * FLOWS.length)];
      const updatedAt = Math.floor(now - (hour - random()) * HOUR);
      const error = random() < (hour === 9 ? 0.5 : 0.06) ? ERRORS[n % ERRORS.length] : undefined;
      const tokens = Math.round(random() * (flowName === "fix-issue" ? 300_000 : 40_000));
      await save(store, {
        runId: idOf(flowName, updatedAt),
        flowName,
        status: error ? "failed" : "completed",
        error,
        labels: { repo: n % 3 ? "shop" : "billing" },
        createdAt: updatedAt - Math.floor(random() * 4 * MINUTE),
        updatedAt,
        $runstore: { metrics: { tokens, usd: tokens * 6e-6 } },
      });
    }
  }
}

async function addShownRun(store, now) {
  const start = now - 47 * MINUTE;
  const times = (from, to) => ({ startedAt: start + from * SECOND, endedAt: start + to * SECOND });
  const step = (from, to, more) => ({ kind: "step", status: "completed", ...times(from, to), ...more });
  const phases = {
    "check out": step(0, 9),
    "read the issue": step(9, 31),
    plan: step(31, 118, {
      attempt: 3,
      attemptAt: start + 68 * SECOND,
      attempts: [
        [31, 40],
        [46, 54],
      ].map((span) => ({ ...times(...span), error: ERRORS[0] })),
      result: "1. Round each line's tax, and not the total.\n2. Add a test for a cart with two tax rates.",
    }),
    "edit the code": step(118, 236),
  };
  for (const [part, end] of Object.entries({ api: 297, web: 338 })) {
    const runId = idOf("test", start + end * SECOND);
    phases[`test ${part}`] = step(236, end, { kind: "child", runId });
    const { startedAt: createdAt, endedAt: updatedAt } = times(236, end);
    await save(store, { runId, flowName: "test", parentRunId: SHOWN_RUN, status: "completed", createdAt, updatedAt });
  }
  phases["open a pull request"] = step(338, 352);
  phases.approval = { kind: "message", status: "waiting", startedAt: start + 352 * SECOND, until: now + 23.5 * HOUR };
  const input = { issue: 4182, title: "The total is a cent off when a cart has two tax rates" };
  const labels = { repo: "shop" };
  const run = { runId: SHOWN_RUN, flowName: "fix-issue", labels, input, phases };
  await asOf(start - 2 * SECOND, () => store.enqueue(run, { key: "shop#4182" }));
  const live = await asOf(start, () => store.claimNext({ flows: "fix-issue" }));
  await store.appendOutput(
    SHOWN_RUN,
    "agent.log",
    "\x1b[1m$ npm test\x1b[0m\n\x1b[31m✗\x1b[0m rounds each line\n\x1b[32m✓\x1b[0m 214 passed\n",
  );
  await store.appendEvents(SHOWN_RUN, [
    { type: "tool", name: "read_file", path: "src/tax.ts" },
    { type: "tool", name: "edit_file", path: "src/tax.ts", lines: 12 },
  ]);
  await asOf(phases.approval.startedAt, () =>
    live.suspend({ message: "approval", until: phases.approval.until, add: { tokens: 184_220, usd: 1.11 } }),
  );
}

/** Some runs stay claimed until the store is closed. */
export async function fillSampleStore(store) {
  const now = Date.now();
  await addHistory(store, now);
  await addShownRun(store, now);
  await store.setLimits("review", { concurrency: 3, rate: { max: 60, perMs: MINUTE } });
  await store.setSchedule("nightly audit", {
    cron: "30 2 * * *",
    timeZone: "Europe/Berlin",
    run: { flowName: "audit" },
  });
  for (let n = 0; n < 7; n++) await store.enqueue({ runId: idOf("review", now + n), flowName: "review" });
  for (let n = 0; n < 3; n++) await store.claimNext({ flows: "review" });
  await store.enqueue({ runId: idOf("triage", now), flowName: "triage" }, { runAt: now - 12 * MINUTE });
}
