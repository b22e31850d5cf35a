import { describe, test } from "vitest";
import { bound, KILL, OVERSLEEP } from "../../sim/index.js";
import { AFTERWARDS, expectAtomic } from "../atomic.js";
import { abandoned, expired, halfDone, indexed, WORK } from "../states.js";

const afterwards = [AFTERWARDS.recovery];
const APPENDS = /^write \S+\.log ok/;
const ONE = bound(1);

test.each([
  ["nobody", indexed],
  ["a dead process", abandoned(indexed)],
  ["a process whose lease has run out", expired(indexed)],
])("of two that claim a run which %s owns, one gets it, with every checkpoint", (_, from) => {
  expectAtomic({ from, between: ["claim", "claim"], afterwards, preemptions: ONE });
});

test.each(["recover", "claim", "update"])(
  "a recovery and a racing %s do not both act on the dead owner's run",
  (other) => {
    expectAtomic({ from: abandoned(indexed), between: ["recover", other], afterwards, preemptions: ONE });
  },
);

test.each(["checkpoint", "fold", "finish"])("a load sees an owner's %s whole, and all that came before", (write) => {
  expectAtomic({ from: indexed, between: [write, "load"] });
});

test.each(["claim", "recover", "update"])("an owner's finish and a racing %s take turns", (other) => {
  expectAtomic({ from: indexed, between: ["finish", other], afterwards, preemptions: ONE });
});

test.each(halfDone(abandoned(indexed), WORK.takeover))("a takeover left half done (%#) loses no checkpoint", (from) => {
  expectAtomic({ from, between: ["claim", "load"], afterwards, preemptions: ONE });
});

test("a claimer that is killed at any point leaves the run to a recovery", () => {
  const kinds = ["async", "spared"];
  expectAtomic({
    from: abandoned(indexed),
    between: ["claim", "recover"],
    kinds,
    events: [KILL],
    afterwards,
    preemptions: ONE,
  });
});

describe("an owner whose lease has run out", () => {
  const race = { from: indexed, kinds: ["other host", "spared"], afterwards };

  test.each(["claim", "recover", "update"])("has no checkpoint acknowledged that a racing %s loses", (other) => {
    const windows = {
      "it appends to a log that was just closed": [
        ["successor", APPENDS],
        ["owner", APPENDS],
        ["successor", /^rename \S+ \S+\/a\.json ok/],
      ],
    };
    expectAtomic({
      ...race,
      between: ["checkpoint", other],
      ownerOversleeps: true,
      preemptions: bound(other === "claim" ? 2 : 1),
      windows,
    });
  });

  test.each(["fold", "finish"])("does not %s over its successor", (write) => {
    expectAtomic({ ...race, between: [write, "claim"], ownerOversleeps: true, preemptions: ONE });
  });

  test.each(["fold", "finish"])("in the middle of a %s does not harm its successor", (write) => {
    expectAtomic({
      ...race,
      between: [write, "claim and checkpoint"],
      events: [OVERSLEEP],
      eventsOnly: true,
      preemptions: ONE,
    });
  });
});

test("a claimer that outsleeps its lease at any point does not harm its successor", () => {
  const [between, kinds] = [
    ["claim", "claim and checkpoint"],
    ["other host", "spared"],
  ];
  expectAtomic({
    from: abandoned(indexed),
    between,
    kinds,
    events: [OVERSLEEP],
    eventsOnly: true,
    afterwards,
    preemptions: ONE,
  });
});
