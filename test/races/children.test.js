// A parent that waits for its children.
import { expect, test } from "vitest";
import { simulate } from "../sim/index.js";
import { getSummary } from "../sim/operations.js";
import { Crew } from "./controls-crew.js";
import { calling } from "./weakening.js";

const FAMILY = Crew.after(function* (crew, by) {
  yield* crew.enqueue(by, "parent");
  yield* crew.enqueue(by, "child", {}, { flowName: "g", parentRunId: "parent" });
});

test.each([[true], [["child"]]])(
  "a parent that waits for %j is not woken by an end that a power cut undoes",
  (children) =>
    simulate({}, (world) => {
      const crew = Crew.from(world, FAMILY, { durable: true });
      const [parent, child] = [crew.run("claim"), crew.run("claim")];
      const finishing = child.by.process.start(child.stop({ status: "completed" }));
      expect(finishing.runUntil(calling("rename", /\/g\/child\.json$/))).toBe(true);
      expect(finishing.runUntil(calling("syncFolder", /\/g$/))).toBe(true);
      child.by.process.kill();
      parent.by.process.run(parent.stop({}, { suspend: { children } }));
      world.powerCut();
      expect([crew.run(getSummary, "parent").substatus, crew.run(getSummary, "child").status]).toEqual([
        "queued",
        "completed",
      ]);
    }),
);
