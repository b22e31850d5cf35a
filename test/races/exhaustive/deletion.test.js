import { test } from "vitest";
import { bound, KILL, OVERSLEEP } from "../../sim/index.js";
import { AFTERWARDS, expectAtomic } from "../atomic.js";
import { furnished, halfDone, WORK } from "../states.js";

const race = { from: furnished, afterwards: [AFTERWARDS.belongings], preemptions: bound(1) };

test.each(["save", "save in g", "pin", "claim", "output", "event", "delete"])(
  "a deletion takes all of a run or nothing, beside a racing %s",
  (other) => expectAtomic({ ...race, between: ["delete", other] }),
);

test.each(["save", "pin", "claim"])("a run that was selected for pruning survives a racing %s", (other) => {
  const windows = {
    "it is written between the plan and the deletion": [
      ["sweeper", /^lstat.* \S+\/f\/a\.json/],
      ["writer", /^rename \S+ \S+\/a\.json ok/],
      ["sweeper", /^link \S+ \S+\/a\.json\.lock ok/],
    ],
  };
  expectAtomic({ ...race, between: ["prune", other], windows });
});

test.each(halfDone(furnished, WORK.deletion))(
  "a new run inherits nothing from a deletion left half done (%#)",
  (from) => {
    expectAtomic({ ...race, from, between: ["create", "output"], preemptions: bound(0) });
  },
);

test("a deleter that is killed at any point leaves a racing save all of the run or nothing", () => {
  expectAtomic({ ...race, between: ["delete", "save"], kinds: ["async", "spared"], events: [KILL] });
});

test("a deleter that outsleeps its lease at any point takes nothing from the next run with the id", () => {
  const windows = { "it finds its bin gone": [["deleter", /^rename \S+ \S+\.tmp\/\w+ ENOENT/]] };
  const [between, kinds] = [
    ["delete", "save and fill"],
    ["other host", "spared"],
  ];
  expectAtomic({ ...race, between, kinds, events: [OVERSLEEP], eventsOnly: true, windows });
});

test("a deletion loses no checkpoint of an owner whose lease has run out, unless it takes the run", () => {
  expectAtomic({ ...race, between: ["checkpoint", "delete"], kinds: ["other host", "async"], ownerOversleeps: true });
});
