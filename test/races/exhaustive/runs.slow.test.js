import { describe, test } from "vitest";
import { bound, FAULT, KILL, OVERSLEEP } from "../../sim/index.js";
import { AFTERWARDS, expectAtomic } from "../atomic.js";
import { empty, flat, furnished, halfDone, indexed, WORK } from "../states.js";

const COMMITS = /^rename \S+ \S+\/a\.json ok/;
const ONE = bound(1);

test("no update is lost to another, in the same process or not", () => {
  const windows = { "one waits for the other's lock": [["waiter", /^link \S+ \S+\/a\.json\.lock EEXIST/]] };
  expectAtomic({ from: indexed, between: ["update", "update"], isWarm: true, preemptions: ONE, windows });
  expectAtomic({ from: indexed, between: ["update", "update"], kinds: ["async", "same store"], preemptions: ONE });
});

test("an id is created once, although the two creators name different flows", () => {
  expectAtomic({ from: empty, between: ["create", "create in g"], preemptions: ONE });
});

test.each(["load", "read output", "read events"])("%s finds a run that is moving to another flow", (reader) => {
  const windows = {
    "the file goes between the search and the read": [
      ["reader", /^lstat.* \S+\/f\/a\.json/],
      ["mover", /^(unlink|rename) \S+\/f\/a\.json/],
      ["reader", /^open \S+\/f\/a\.json ENOENT/],
    ],
  };
  expectAtomic({
    from: furnished,
    between: ["move", reader],
    ...(reader === "load" ? { windows } : { preemptions: ONE }),
  });
});

test.each(["update", "move", "event"])("a move does not lose a racing %s", (other) => {
  expectAtomic({ from: furnished, between: ["move", other], afterwards: [AFTERWARDS.belongings], preemptions: ONE });
});

test("a listing shows a run that is moving, once", () => {
  expectAtomic({ from: indexed, between: ["move", "list"], preemptions: ONE });
});

test("a run of taskflow's flat layout loses no update while it gets a flow folder", () => {
  expectAtomic({ from: flat, between: ["update", "save in g"], preemptions: ONE });
});

test("a move that is killed or fails loses no update", () => {
  expectAtomic({ from: indexed, between: ["move", "update"], isWarm: true, events: [KILL], preemptions: ONE });
  expectAtomic({ from: indexed, between: ["move"], events: [FAULT], preemptions: ONE });
});

test.each(halfDone(indexed, WORK.move))("a move that a crash left half done (%#) loses no update", (from) => {
  expectAtomic({ from, between: ["update", "load"], preemptions: ONE });
});

describe("a writer that outsleeps its lease at any point", () => {
  const windows = {
    "it wakes after the other has written": [
      ["sleeper", /^link \S+ \S+\.lock ok/],
      ["other", COMMITS],
      ["sleeper", /^rename \S+ \S+\/a\.json ENOENT/],
    ],
  };
  test.each([
    ["update", "update", indexed],
    ["move", "update", indexed],
    ["move", "move", furnished],
    ["create", "create in g", empty],
  ])("does not undo with its %s the other's %s", (one, other, from) => {
    const [kinds, afterwards] = [["other host", "spared"], from === furnished ? [AFTERWARDS.belongings] : []];
    expectAtomic({ from, between: [one, other], kinds, events: [OVERSLEEP], eventsOnly: true, afterwards, windows });
  });
});
