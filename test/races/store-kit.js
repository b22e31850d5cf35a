// What the stories about a whole store share.

import fc from "fast-check";
import { expect } from "vitest";
import { SMALL_STORE_RUNS } from "../../src/core/limits.ts";
import { EVERY_RUN } from "../../src/core/runs/query.ts";
import { summaryOfRun } from "../../src/core/runs/summary.ts";
import { createStore } from "../../src/file/create.ts";
import { compact as compactWith } from "../../src/file/index/compact.ts";
import { Mirror } from "../../src/file/maintenance/mirror.ts";
import { tolerate } from "../../src/file/sys/failure.ts";
import { countRuns, listRuns, loadRun } from "../sim/operations.js";

export const ROOT = "/data/runs";
export const pick = (...values) => fc.noBias(fc.constantFrom(...values));
export const several = (arbitrary, minLength, maxLength) =>
  fc.noBias(fc.array(arbitrary, { minLength, maxLength, size: "max" }));

/** A process with an open store. */
export function client(world, kind = "async", settings = {}) {
  const blocking = kind === "blocking" || kind === "drop-in";
  const host = kind === "other host" ? `far${world.lastSerial}` : undefined;
  const process = world.spawn({ blocking, host, spared: kind === "spared" });
  return { process, store: createStore(ROOT, { ...settings, mirror: kind === "drop-in" ? new Mirror() : undefined }) };
}

/** Gives undefined for an error with one of these codes, whether it is the store's or the system's. */
export function* unless(codes, op) {
  try {
    return yield* tolerate(codes, op);
  } catch (error) {
    if (codes.includes(error.code)) return undefined;
    throw error;
  }
}

/** With "all" the view has read the whole snapshot first. With "journal" the compaction copies what it has not read. */
export function* compact(store, read = "all") {
  if (read === "all") yield* store.index.listing({}, (view) => view.table.count(EVERY_RUN));
  yield* compactWith(store, store.index, { timeoutMs: 2000, leaseMs: 30_000 });
}

/** Enough old runs that listings no longer look at the folders. Returns their number. */
export function fill(world) {
  for (let index = 0; index <= SMALL_STORE_RUNS; index++) {
    const run = { runId: `old${index}`, flowName: "old", status: "completed", createdAt: index, updatedAt: index };
    world.disk.put(`${ROOT}/old/${run.runId}.json`, run);
  }
  return SMALL_STORE_RUNS + 1;
}

export const isFiller = ({ runId }) => runId.startsWith("old");

/**
 * Checks that a reader lists exactly what it can load, and returns the loaded runs by id. Without a sync, a power cut
 * can take a file's content and leave its size and times. No listing can see that, so `mayBeDamaged` leaves it out.
 */
export function expectListingToMatchLoading({ process, store }, ids, fillers = 0, mayBeDamaged = false) {
  const listed = process.run(listRuns(store, { limit: ids.length + 1 })).runs.filter((run) => !isFiller(run));
  const loads = ids.map((id) => ({ id, ...process.start(loadRun(store, id)).finish() }));
  const damaged = loads.filter(({ error }) => error).map(({ id }) => id);
  for (const { error } of loads) if (error && !(mayBeDamaged && error.code === "RUN_DAMAGED")) throw error;
  const page = listed.filter(({ runId }) => !damaged.includes(runId));
  const loaded = loads.flatMap(({ value }) => value ?? []);
  loaded.sort((a, b) => b.updatedAt - a.updatedAt || (a.runId < b.runId ? 1 : -1));
  expect(page, "the listing, against the loaded runs").toEqual(loaded.map(summaryOfRun));
  expect(process.run(countRuns(store)), "the count").toBe(listed.length + fillers);
  return new Map(loaded.map((run) => [run.runId, run]));
}
