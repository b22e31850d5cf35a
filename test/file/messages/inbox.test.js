// The file that holds a run's messages, and damage to it and to the queue's other files.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { aRun, tempDir } from "../../support/kit.js";
import { syncStore } from "../../support/stores.js";

function storeWith(...payloads) {
  const store = syncStore();
  store.saveRun(aRun("job", { status: "paused" }));
  for (const payload of payloads) store.sendMessage("job", "note", payload);
  return Object.assign(store, { inbox: store.at(".runstore", "messages", "job.inbox") });
}

const unread = (store) => store.listMessages("job").map(({ payload }) => payload);
/** With nothing remembered of the file. */
const reopened = (store) => syncStore(store.dir);

test("large messages come back whole, wherever the pieces of a read end", () => {
  const payloads = ["a", "b", "c", "d", "e"].map((letter, slot) => letter.repeat(900_000 + slot * 30_000));
  const store = reopened(storeWith(...payloads));
  expect(unread(store).map((text, slot) => text === payloads[slot])).toEqual(payloads.map(() => true));
  expect(store.verify()).toEqual({ problems: [] });
});

test("a message that a crash cut off is no message, and spoils none after it", () => {
  const store = storeWith("first", "torn");
  fs.truncateSync(store.inbox, fs.statSync(store.inbox).size - 3);
  expect(unread(store)).toEqual(["first"]);
  expect(reopened(store).verify()).toEqual({ problems: [] });
  store.sendMessage("job", "note", "third");
  expect([unread(store), unread(reopened(store))]).toEqual([
    ["first", "third"],
    ["first", "third"],
  ]);
});

test("an inbox that a crash cut off at any byte of its last message is sound", () => {
  const store = storeWith("first", new Date(0));
  const bytes = fs.readFileSync(store.inbox);
  for (let end = bytes.lastIndexOf("\n"); end < bytes.length; end++) {
    fs.writeFileSync(store.inbox, bytes.subarray(0, end));
    expect(unread(reopened(store))).toEqual(["first"]);
  }
});

test("a flipped bit anywhere in an inbox is an error, unless every message can still be read", () => {
  const store = storeWith("first", 22, { last: true });
  const bytes = fs.readFileSync(store.inbox);
  for (let at = 0; at < bytes.length; at++) {
    const damaged = Buffer.from(bytes);
    damaged[at] ^= 1 << (at % 8);
    fs.writeFileSync(store.inbox, damaged);
    let found;
    try {
      found = unread(reopened(store));
    } catch (error) {
      found = error.code;
    }
    expect([["first", 22, { last: true }], "RUN_DAMAGED"], `at byte ${at}`).toContainEqual(found);
  }
});

test.each([
  ["a changed letter", (text) => text.replace("second", "sec0nd"), ["first", "third"]],
  ["zeros", (text) => "\0".repeat(text.length), []],
  ["nothing", () => "", []],
])("an inbox with %s refuses its calls until a repair has kept the rest", (_, damage, rest) => {
  const first = storeWith("first", "second", "third");
  fs.writeFileSync(first.inbox, damage(fs.readFileSync(first.inbox, "utf8")));
  const store = reopened(first);
  const live = store.claimRun("job");
  for (const call of [() => live.receive("note"), () => store.sendMessage("job", "note"), () => unread(store)])
    expect(call).toThrow(expect.objectContaining({ code: "RUN_DAMAGED" }));
  expect(store.verify({ repair: true }).problems).toMatchObject([
    { code: "DAMAGED_RECORD", runId: "job", repaired: true },
  ]);
  expect([unread(store), store.verify().problems]).toMatchObject([rest, [{ code: "SET_ASIDE" }]]);
});

test.each([
  ["empty", () => ""],
  ["zeroed", (text) => "\0".repeat(text.length)],
  ["pointing to another id", (text) => text.replace("first", "firsu")],
  ["of format 2, pointing to another id", () => "firsu\n"],
])("a key file that is %s is made again from the runs", (_, damage) => {
  const store = syncStore();
  store.enqueue({ runId: "first", flowName: "f" }, { key: "k" });
  const file = store.at(
    ".runstore",
    "keys",
    fs.readdirSync(store.at(".runstore", "keys")).find((name) => name !== "complete"),
  );
  fs.writeFileSync(file, damage(fs.readFileSync(file, "utf8")));
  expect(store.enqueue({ flowName: "f" }, { key: "k" })).toMatchObject({ created: false, run: { runId: "first" } });
  expect(store.verify()).toEqual({ problems: [] });
});

test.each([() => "", (text) => text.replace("final", "finam"), (text) => text.replace("true", "1")])(
  "a damaged cancel request is reported, and its run does not go on",
  (damage) => {
    const store = syncStore();
    store.enqueue({ runId: "job", flowName: "f" });
    const live = store.claimNext();
    store.cancelRun("job");
    const file = store.at(".runstore", "cancel", "job.cancel");
    fs.writeFileSync(file, damage(fs.readFileSync(file, "utf8")));
    expect(store.verify().problems).toMatchObject([{ code: "DAMAGED_RECORD", runId: "job" }]);
    expect(live.requeue()).toMatchObject({ status: "failed", error: expect.stringContaining("damaged") });
  },
);

test("a record that is there twice is one message", () => {
  const store = storeWith("first");
  const text = fs.readFileSync(store.inbox, "utf8");
  fs.appendFileSync(store.inbox, text.slice(text.lastIndexOf("\n")));
  expect(unread(reopened(store))).toEqual(["first"]);
});

test("a send does not write into a backup that is a hard link", () => {
  const store = storeWith("first");
  const backup = path.join(tempDir(), "job.inbox");
  fs.linkSync(store.inbox, backup);
  const before = fs.readFileSync(backup, "utf8");
  store.sendMessage("job", "note", "second");
  expect([fs.readFileSync(backup, "utf8"), unread(store)]).toEqual([before, ["first", "second"]]);
});

test.each([
  ["as it is", () => undefined],
  ["with a hard link", (inbox) => fs.linkSync(inbox, path.join(tempDir(), "backup"))],
])("a consumed message stays consumed when a save drops the run's positions, in an inbox %s", (_, prepare) => {
  const store = storeWith("first", "second");
  const live = store.claimRun("job");
  live.receive("note");
  live.finish("paused");
  prepare(store.inbox);
  store.saveRun(aRun("job", { status: "paused" }));
  expect(store.loadRun("job")).not.toHaveProperty("$runstore");
  expect([unread(store), unread(reopened(store))]).toEqual([["second"], ["second"]]);
});

test("an inbox that was written anew is not read on from where the old one ended", () => {
  const store = storeWith("first");
  expect(unread(store)).toEqual(["first"]);
  const other = reopened(store);
  other.deleteRun("job");
  other.saveRun(aRun("job", { status: "paused" }));
  for (const payload of ["again", "and again"]) other.sendMessage("job", "note", payload);
  expect(unread(store)).toEqual(["again", "and again"]);
});
