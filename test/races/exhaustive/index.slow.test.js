// In a small store every listing looks at the folders, which would hide a fault in the journal. Here none does.
import { expect, test, vi } from "vitest";
import { bound, explore, KILL, OVERSLEEP, World } from "../../sim/index.js";
import { updateRun } from "../../sim/operations.js";
import { expectAtomic } from "../atomic.js";
import { halfDone, large, WORK } from "../states.js";
import { client, compact, expectListingToMatchLoading, ROOT } from "../store-kit.js";

vi.mock("../../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

const race = { from: large, fillers: 4, preemptions: bound(1) };
const JOURNALS = /^write \S+\/journal ok/;
const CLOSES = /^rename \S+\/journal \S+\.closing ok/;
const SEALS = /^rename \S+ \S+\/seal ok/;

test.each(["compact", "compact in passing"])("a write is listed although it spans a %s", (compaction) => {
  const windows = {
    "a whole compaction falls between the announcement and the commit": [
      ["writer", JOURNALS],
      ["compactor", SEALS],
      ["writer", /^rename \S+ \S+\/a\.json ok/],
    ],
    "the journal is closed between its opening and the announcement": [
      ["writer", /^open \S+\/journal ok/],
      ["compactor", CLOSES],
      ["writer", JOURNALS],
      ["writer", /^open \S+\/journal ok/],
    ],
  };
  expectAtomic({
    ...race,
    between: ["update", compaction],
    preemptions: bound(compaction === "compact" ? 2 : 1),
    windows,
  });
});

test.each(["move", "delete", "claim", "checkpoint", "finish"])(
  "a listing shows a %s that raced a compaction",
  (write) => {
    expectAtomic({ ...race, between: [write, "compact in passing"], isWarm: true });
  },
);

test.each(["update", "move", "delete", "fold"])(
  "a listing shows a racing %s whole or not at all, and then whole",
  (write) => {
    expectAtomic({ ...race, between: [write, "list"] });
  },
);

test.each([false, true])("a listing sees a write from before a racing compaction (open before: %s)", (isWarm) => {
  const windows = {
    "a compaction ends while the journal is read": [
      ["reader", /^open \S+\/journal ok/],
      ["compactor", SEALS],
      ["reader", /^lstat/],
    ],
  };
  expectAtomic({ ...race, between: ["update and compact", "list"], isWarm, windows });
});

test.each(halfDone(large, WORK.writeAndCompact))("a compaction left half done (%#) hides no write", (from) => {
  expectAtomic({
    ...race,
    from,
    between: ["update and compact", "load"],
    isWarm: true,
    events: [KILL],
    kinds: ["async", "spared"],
  });
});

test("a compactor that outsleeps its lease at any point hides no write", () => {
  const [between, kinds] = [
    ["compact", "update and compact"],
    ["other host", "spared"],
  ];
  expectAtomic({ ...race, between, kinds, isWarm: true, events: [OVERSLEEP] });
});

test("a compaction that outslept its lease says that it lost the lock", () => {
  const world = new World();
  const [slow, quick] = [client(world, "other host"), client(world)];
  const compacting = slow.process.start(compact(slow.store));
  compacting.runUntil(({ name, args }) => name === "rename" && args[1].endsWith("journal.closed"));
  world.monotonic += 31_000;
  quick.process.run(compact(quick.store));
  expect(compacting.finish().error.code).toBe("LOCK_LOST");
});

const journalsOf = (world) => world.disk.tree(`${ROOT}/.runstore`).filter((path) => /journal(\.closing)?$/.test(path));
const MISHAPS = {
  "the journal is removed": (world) => {
    for (const path of journalsOf(world)) world.disk.remove(path);
  },
  "the journal's records of it are damaged": (world) => {
    for (const node of journalsOf(world).map((path) => world.disk.find(path)))
      node.data = Buffer.from(node.data.toString().replace(/ [AS] /g, " ? "));
  },
  "index.json is emptied": (world) => world.disk.put(`${ROOT}/index.json`, []),
};

test.each(Object.keys(MISHAPS).flatMap((mishap) => ["all", "journal"].map((read) => [mishap, read])))(
  "a write is listed although %s at some point of a compaction that reads %s",
  (mishap, read) => {
    function act(world) {
      const writer = client(world, "spared", { durable: false });
      writer.process.run(updateRun(writer.store, "a", (run) => ({ ...run, status: "failed" })));
      MISHAPS[mishap](world);
    }
    function story(world, schedule) {
      world.startFrom(large);
      const { process, store } = client(world);
      process.start(compact(store, read));
      world.play(schedule);
      expectListingToMatchLoading(client(world), ["a"], race.fillers);
    }
    explore(story, { events: [{ act }], preemptions: 1, eventsOnly: true });
  },
);

test("a write is listed although it spans a compaction on a disk without inode numbers", () => {
  expectAtomic({ ...race, between: ["update", "compact in passing"], world: { zeroInodes: true } });
});

test("an open store lists a write that follows a journal's being cut short", () => {
  const world = new World();
  world.startFrom(large);
  const [reader, { process, store }] = [client(world), client(world)];
  const journal = world.disk.find(`${ROOT}/.runstore/journal`);
  const { data } = journal;
  const write = (status) => process.run(updateRun(store, "a", (run) => ({ ...run, status })));
  for (const status of ["blocked", "paused"]) write(status);
  expectListingToMatchLoading(reader, ["a"], race.fillers);
  journal.data = data;
  write("failed");
  expectListingToMatchLoading(reader, ["a"], race.fillers);
});

test.each(["journal", "journal.closing", "journal.closed", "seal"])("a folder named %s stops nothing", (name) => {
  const world = new World();
  world.startFrom(large);
  world.disk.remove(`${ROOT}/.runstore/${name}`);
  world.disk.put(`${ROOT}/.runstore/${name}/note`, "mine");
  const { process, store } = client(world);
  process.run(updateRun(store, "a", (run) => ({ ...run, status: "failed" })));
  process.run(compact(store));
  expectListingToMatchLoading(client(world), ["a"], race.fillers);
  expect(world.disk.tree(ROOT).filter((path) => path.endsWith("/note"))).toHaveLength(1);
});
