import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { aRun, cases } from "../support/kit.js";
import { collect } from "../support/stores.js";
import { ASYNCHRONOUS, codeOf } from "./backends.js";

const running = (store, id = "job") => store.saveRun(aRun(id, { status: "running" }));
const finish = (store, id = "job") => store.saveRun(aRun(id));
const follow = (store, options, id = "job") => store.followOutput(id, "log", options)[Symbol.asyncIterator]();
const nextOf = async (chunks) => (await chunks.next()).value;

const units = fc.constantFrom("a", "line\n", "é", "😀", "\n[... 7 bytes omitted ...]");
const steps = fc.oneof(
  { weight: 3, arbitrary: fc.record({ append: fc.integer({ min: 1, max: 150 }) }) },
  { weight: 2, arbitrary: fc.constant({ read: true }) },
  fc.constant({ restart: true }),
);

describe.each(ASYNCHRONOUS)("$name", ({ open, place }) => {
  test("followed text and skipped bytes account for every byte, across cuts and restarts of the reader", async () => {
    const openAgain = place();
    const [writer, reader] = [await openAgain({ outputs: { maxOutputBytes: 160 } }), await openAgain()];
    let [count, skippedInAll] = [0, 0];
    const story = async (parts, plan) => {
      const id = `job-${count++}`;
      // No line ends in a mark, which at the very place of a cut would be taken for one.
      const whole = Buffer.from(parts.map((part) => (part.includes("[") ? `${part}.` : part)).join(""));
      let [written, cursor] = [0, 0];
      function account({ text, skippedBytes, ...rest }) {
        const from = cursor + skippedBytes;
        cursor = from + Buffer.byteLength(text);
        expect({ text, ...rest }).toEqual({ text: whole.toString("utf8", from, cursor), cursor });
        expect(text).not.toContain("\ufffd");
        skippedInAll += skippedBytes;
      }
      function append(length) {
        written += length;
        return writer.appendOutput(id, "log", whole.subarray(written - length, written));
      }
      await running(writer, id);
      let chunks = follow(reader, {}, id);
      for (const step of plan) {
        if (step.append) await append(step.append);
        // With fewer bytes it may be waiting for the rest of a character.
        if (step.read && Math.min(written, whole.length) - cursor >= 4) account(await nextOf(chunks));
        if (!step.restart) continue;
        await chunks.return();
        chunks = follow(reader, { after: cursor }, id);
      }
      await append(whole.length);
      await finish(writer, id);
      for await (const chunk of chunks) account(chunk);
      expect(cursor).toBe(whole.length);
    };
    const many = (arbitrary, maxLength) => fc.array(arbitrary, { maxLength, size: "max" });
    await fc.assert(fc.asyncProperty(many(units, 200), many(steps, 20), story), cases(25));
    expect(skippedInAll).toBeGreaterThan(0);
  });

  test("a follower may start before the output, and ends once the run has ended and all is read", async () => {
    const openAgain = place();
    const [store, writer] = [await openAgain(), await openAgain()];
    const live = await writer.claimRun("job", { create: { flowName: "flow" } });
    const chunks = follow(store);
    const [first] = await Promise.all([nextOf(chunks), writer.appendOutput("job", "log", "one\n")]);
    expect(first).toEqual({ text: "one\n", cursor: 4, skippedBytes: 0 });
    const rest = collect(chunks);
    await writer.appendOutput("job", "log", "two\n");
    await live.finish("completed");
    expect(await rest).toEqual([{ text: "two\n", cursor: 8, skippedBytes: 0 }]);
    expect(await collect(store.followOutput("job", "never-written"))).toEqual([]);
  });

  test("text that looks like a mark is text, and an output that was cut has its gap reported", async () => {
    const store = await open({ outputs: { maxOutputBytes: 200 } });
    await finish(store);
    const quoted = `${"x".repeat(40)}\n[... 500 bytes omitted ...]\n${"y".repeat(30)}`;
    await store.writeOutput("job", "log", quoted);
    expect(await collect(follow(store))).toEqual([{ text: quoted, cursor: quoted.length, skippedBytes: 0 }]);
    await store.deleteOutput("job", "log");
    await store.appendOutput("job", "log", "z".repeat(1000));
    expect(await collect(follow(store))).toEqual([
      { text: "z".repeat(79), cursor: 79, skippedBytes: 0 },
      { text: "z".repeat(39), cursor: 1000, skippedBytes: 882 },
    ]);
  });

  test("tail starts at the last lines, and a character that never gets its rest comes at the end", async () => {
    const store = await open();
    await running(store);
    await store.appendOutput("job", "log", Buffer.from("one\ntwo\nthree€").subarray(0, -1));
    const chunks = follow(store, { tail: 2 });
    expect(await nextOf(chunks)).toEqual({ text: "two\nthree", cursor: 13, skippedBytes: 0 });
    await finish(store);
    expect(await collect(chunks)).toEqual([{ text: "\ufffd", cursor: 15, skippedBytes: 0 }]);
  });

  test("an output that is replaced is given from its start, unless it only grew", async () => {
    const store = await open();
    await running(store);
    const chunks = follow(store);
    const seen = [];
    for (const text of ["10%", "20%", "20% and more", "end"]) {
      await store.writeOutput("job", "log", text);
      const { skippedBytes: _, ...chunk } = await nextOf(chunks);
      seen.push(chunk);
    }
    expect(seen).toEqual([
      { text: "10%", cursor: 3 },
      { text: "20%", cursor: 3, replaced: true },
      { text: " and more", cursor: 12 },
      { text: "end", cursor: 3, replaced: true },
    ]);
    expect(await nextOf(follow(store, { after: 12 }))).toMatchObject({ text: "end", replaced: true });
  });

  test("following needs a run and a true cursor, obeys its time limit, and ends with the run's deletion", async () => {
    const store = await open();
    expect(await codeOf(() => collect(follow(store)))).toBe("RUN_NOT_FOUND");
    await running(store);
    expect(await codeOf(() => collect(follow(store, { after: "3" })))).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => collect(follow(store, { timeoutMs: 20 })))).toBe("TIMEOUT");
    await store.appendOutput("job", "log", "x");
    const chunks = follow(store);
    await chunks.next();
    expect((await Promise.all([chunks.next(), store.deleteRun("job", { force: true })]))[0].done).toBe(true);
  });
});
