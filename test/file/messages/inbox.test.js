// The file that holds a run's messages.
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

test("a damaged message is passed over and reported", () => {
  const store = storeWith("first", "second", "third");
  fs.writeFileSync(store.inbox, fs.readFileSync(store.inbox, "utf8").replace("second", "sec0nd"));
  expect(unread(reopened(store))).toEqual(["first", "third"]);
  expect(reopened(store).verify().problems).toMatchObject([{ code: "DAMAGED_RECORD", runId: "job" }]);
});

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
])("a consumed message stays consumed when a save drops the run's marks, in an inbox %s", (_, prepare) => {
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
