import { expect, test } from "vitest";
import { SUMMARY_FIELDS, summaryOf } from "../../src/core/runs/summary.js";

const ALWAYS = { runId: "r", flowName: "flow", status: "paused", createdAt: 1, updatedAt: 2 };
const SAMPLES = {
  parentRunId: "",
  labels: {},
  pinned: false,
  substatus: "queued",
  runAt: 0,
  group: "build",
  startedAt: 3,
  attempt: 1,
  metrics: { tokens: 0 },
  metricsAdded: { at: 2 },
};

test.each(SUMMARY_FIELDS.filter((field) => field !== "place" && field !== "hasKey"))(
  "a summary keeps %s when it is the only one",
  (field) => {
    const summary = { ...ALWAYS, [field]: SAMPLES[field] };
    expect(summaryOf({ ...summary, dir: "flow" })).toStrictEqual(summary);
  },
);

test("a summary shares no object with its source", () => {
  const summary = summaryOf({ ...ALWAYS, ...SAMPLES });
  expect(summary.labels).not.toBe(SAMPLES.labels);
  expect(summary.metrics).not.toBe(SAMPLES.metrics);
});
