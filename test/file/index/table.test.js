import fc from "fast-check";
import { expect, test } from "vitest";
import { checkQuery } from "../../../src/core/runs/query.js";
import { runSync } from "../../../src/file/drivers/sync.js";
import { encodeEntry, entryOf, parseEntry } from "../../../src/file/index/entry.js";
import { sorted } from "../../../src/file/index/order.js";
import { Table } from "../../../src/file/index/table.js";
import { aRun, cases } from "../../support/kit.js";

const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const time = fc.nat(6);
const status = fc.constantFrom("running", "failed", "paused");
const name = fc.constantFrom("a", "b", "1:a", "");
const labels = fc.dictionary(fc.constantFrom("x", "toString", "__proto__"), name, { maxKeys: 2 });
const runId = fc.constantFrom(..."abcdefgh");
const run = fc.record({
  runId,
  flowName: name,
  status,
  createdAt: time,
  updatedAt: time,
  parentRunId: optional(name),
  labels: optional(labels),
});
const query = fc.record(
  {
    flowName: name,
    status: fc.oneof(status, fc.array(status, { maxLength: 3 })),
    parentRunId: name,
    labels,
    since: time,
    until: time,
    orderBy: fc.constantFrom("updatedAt", "createdAt"),
    limit: fc.nat(4),
  },
  { requiredKeys: [] },
);
const fewFields = query.chain((q) => fc.subarray(Object.entries(q), { maxLength: Math.min(3, Object.keys(q).length) }));

function byHand(runs, { flowName, status, parentRunId, labels = {}, since = 0, until = 99, orderBy = "updatedAt" }) {
  return runs
    .filter((one) => (flowName ?? one.flowName) === one.flowName && [status ?? one.status].flat().includes(one.status))
    .filter(
      (one) => (parentRunId ?? one.parentRunId) === one.parentRunId && one[orderBy] >= since && one[orderBy] < until,
    )
    .filter((one) => Object.entries(labels).every(([key, value]) => one.labels?.[key] === value))
    .sort((a, b) => b[orderBy] - a[orderBy] || b.runId.localeCompare(a.runId))
    .map((one) => one.runId);
}

test("indexes kept up through any changes answer as a filter and a sort would", () => {
  const step = fc.oneof({ arbitrary: fc.record({ put: run }), weight: 3 }, fc.record({ remove: runId }), {
    arbitrary: fc.record({ ask: fewFields.map(Object.fromEntries) }),
    weight: 2,
  });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 80, size: "max" }), (steps) => {
      const [table, model] = [new Table(), new Map()];
      for (const { put, remove, ask } of steps) {
        if (put) model.set(put.runId, put);
        else if (remove) model.delete(remove);
        if (!ask) {
          table.set(put?.runId ?? remove, put && entryOf(put, "flow"));
          continue;
        }
        const [selection, wanted] = [checkQuery(ask, Infinity), byHand([...model.values()], ask)];
        const found = runSync(table.select(selection, selection.limit));
        expect(found.map((entry) => entry.runId)).toEqual(wanted.slice(0, selection.limit));
        expect(runSync(table.count(selection))).toBe(wanted.length);
      }
    }),
    cases(300),
  );
});

test("sorting in pieces gives the order of one sort", () => {
  const entries = Array.from({ length: 20_000 }, (_, n) =>
    entryOf(aRun(`r${n}`, { updatedAt: (n * 7919) % 20_000 }), "f"),
  );
  expect(runSync(sorted(entries, "updatedAt")).map((entry) => entry.updatedAt)).toEqual([...entries.keys()]);
});

test.each([
  "../job.json",
  "/job.json",
  "./job.json",
  "a/b/job.json",
  "a\\job.json",
  ".runstore/job.json",
  "flow/other.json",
  "C:/job.json",
  `${"n".repeat(256)}/job.json`,
])("the validator refuses the path %s", (relPath) => {
  const entry = JSON.parse(encodeEntry(entryOf(aRun("job"), "flow")));
  expect(parseEntry(entry)).toMatchObject({ runId: "job", dir: "flow" });
  expect(parseEntry({ ...entry, relPath })).toBeUndefined();
});
