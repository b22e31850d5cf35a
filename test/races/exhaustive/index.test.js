// In a small store every listing looks at the folders, which would hide a fault in the journal. Here none does.
import { test, vi } from "vitest";
import { bound, KILL, OVERSLEEP } from "../../sim/index.js";
import { expectAtomic } from "../atomic.js";
import { halfDone, large, WORK } from "../states.js";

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
