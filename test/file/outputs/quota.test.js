import fc from "fast-check";
import { expect, test } from "vitest";
import { checkOutputLimits } from "../../../src/core/outputs/rules.ts";
import { client, ROOT, unless } from "../../races/store-kit.js";
import { atEveryStep, ENDINGS } from "../../sim/every-step.js";
import { simulate } from "../../sim/index.js";
import { appendOutput, deleteOutput, listOutputs, saveRun, verify, writeOutput } from "../../sim/operations.js";
import { cases } from "../../support/kit.js";

const FOLDER = `${ROOT}/.runstore/outputs/r`;

/** A run with `count` outputs of one byte, and a tally of them. */
function withOutputs(world, count, limits) {
  const outputs = checkOutputLimits(limits);
  const { process, store } = client(world, "async", { outputs, durable: false });
  process.run(saveRun(store, { runId: "r", flowName: "flow", status: "completed" }));
  for (let n = 1; n < count; n++) world.disk.put(`${FOLDER}/${n}.out`, "x");
  process.run(writeOutput(store, "r", "0", "x"));
  return { process, store, outputs };
}

const bytesIn = (list) => list.reduce((sum, { bytes }) => sum + bytes, 0);

test("a write among 1,000 outputs looks at no more files than one among 40", () => {
  const [few, many] = [40, 1000].map((count) => {
    let looks = 0;
    simulate({}, (world) => {
      const { process, store } = withOutputs(world, count);
      world.watch(({ call }) => {
        if (String(call.args[0]).includes(FOLDER)) looks += [call.args[0]].flat().length;
      });
      for (let n = 0; n < 20; n++) process.run(appendOutput(store, "r", n % 2 ? `new-${n}` : "0", "more"));
    });
    return looks;
  });
  expect(many).toBe(few);
});

test("verify takes a tally for no stray file", () => {
  simulate({}, (world) => {
    const { process, store } = withOutputs(world, 20);
    expect(world.disk.find(`${FOLDER}/._tally`)).toBeTruthy();
    expect(process.run(verify(store)).problems).toEqual([]);
  });
});

test("with a tally, a write is refused exactly when the outputs would pass a limit", () => {
  const action = fc.tuple(fc.constantFrom(writeOutput, appendOutput, deleteOutput), fc.nat(24), fc.nat(30));
  const property = fc.property(fc.array(action, { maxLength: 50, size: "max" }), (actions) =>
    simulate({}, (world) => {
      const { process, store } = withOutputs(world, 20, { maxCount: 21, maxRunBytes: 120 });
      for (const [operation, number, length] of actions) {
        const before = process.run(listOutputs(store, "r"));
        if (operation === deleteOutput) {
          process.run(deleteOutput(store, "r", `${number}`));
          continue;
        }
        const old = before.find(({ name }) => name === `${number}`);
        const bytes = bytesIn(before) + length - (operation === writeOutput ? (old?.bytes ?? 0) : 0);
        const result = process.run(unless(["QUOTA_EXCEEDED"], operation(store, "r", `${number}`, "y".repeat(length))));
        expect(result !== undefined).toBe(bytes <= 120 && (old !== undefined || before.length < 21));
      }
    }),
  );
  fc.assert(property, cases(20));
});

test.each(["a kill", "a failed call"])("after %s at any step of a write, the quota still holds", (ending) => {
  const limits = { maxRunBytes: 100 };
  atEveryStep({}, ENDINGS[ending], {
    begin(world) {
      const { process, store } = withOutputs(world, 20, limits);
      return process.start(appendOutput(store, "r", "0", "y".repeat(50)));
    },
    check(world) {
      const { process, store } = client(world, "spared", { outputs: checkOutputLimits(limits) });
      const room = 100 - bytesIn(process.run(listOutputs(store, "r")));
      const write = (length) => process.start(writeOutput(store, "r", "more", "z".repeat(length))).finish();
      expect([write(room + 1).error?.code, write(room).state]).toEqual(["QUOTA_EXCEEDED", "done"]);
    },
  });
});

test("what a writer that keeps no tally has added is counted within as many writes as there are outputs", () => {
  simulate({}, (world) => {
    const { process, store } = withOutputs(world, 20, { maxRunBytes: 1000 });
    world.disk.put(`${FOLDER}/foreign.out`, "x".repeat(1000));
    const codes = Array.from(
      { length: 21 },
      () => process.start(appendOutput(store, "r", "0", "y")).finish().error?.code,
    );
    expect(codes.at(-1)).toBe("QUOTA_EXCEEDED");
  });
});
