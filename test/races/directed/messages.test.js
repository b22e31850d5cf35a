// Sending and receiving, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import { checkInboxRoom, MAX_UNREAD_BYTES, MAX_UNREAD_MESSAGES } from "../../../src/core/queue/messages.ts";
import { encodeRecord } from "../../../src/file/fs/records.ts";
import { messageRecord, nameRecord } from "../../../src/file/messages/inbox.ts";
import { withInbox } from "../../../src/file/messages/read.ts";
import { changeMessages } from "../../../src/file/queue/send.ts";
import {
  calling,
  divert,
  failing,
  far,
  HOUR,
  job,
  lapse,
  META,
  next,
  open,
  outcomeOf,
  pass,
  pause,
  pauseAfter,
  queued,
  ROOT,
  reboot,
  state,
  storing,
  story,
  world,
} from "./kit.js";

const INBOX = `${META}/messages/a.inbox`;
const LONG = "x".repeat(70_000);
const appending = calling("write", /\.inbox$/);
const naming = calling("rename", /\.inbox$/);
const send = (store, note) => store.sendMessage("a", "note", note, { key: note.slice(0, 9) });
const unread = (store = open()) => outcomeOf(() => store.listMessages("a").map(({ payload }) => payload));

/** A run outside the queue, with these messages. */
function recipient(...notes) {
  const store = open();
  store.saveRun(job("a", { status: "paused" }));
  for (const note of notes) send(store, note);
  world.disk.unsynced.syncAll();
  return store;
}

function consumeOne(store) {
  const live = store.claimRun("a");
  live.receive("note");
  live.finish("paused");
}

describe("a power cut", () => {
  test(
    "takes no message that was acknowledged",
    story(() => {
      send(recipient(), "one");
      send(reboot(), "two");
      expect(unread(reboot())).toEqual(["one", "two"]);
    }),
  );

  test(
    "takes none from an inbox whose maker died before its sync",
    story(() => {
      const first = recipient();
      pauseAfter(() => send(first, "one"), naming).kill();
      send(open(), "two");
      expect(unread(reboot())).toEqual(["one", "two"]);
    }),
  );

  test.each([
    ["made the inbox", [], naming],
    ["appended it", ["old"], appending],
  ])(
    "takes none that was sent again after its first sender %s and died",
    story((_, earlier, commit) => {
      const first = recipient(...earlier);
      pauseAfter(() => send(first, "one"), commit).kill();
      send(open(), "one");
      expect(unread(reboot())).toEqual([...earlier, "one"]);
    }),
  );

  test(
    "does not let a message be consumed twice whose sender died and sends it again",
    story(() => {
      const first = recipient("old");
      const live = open().claimRun("a");
      pauseAfter(() => send(first, "one"), appending).kill();
      live.checkpoint({ notes: [live.receive("note"), live.receive("note")] });
      send(reboot(), "one");
      expect(unread()).toEqual([]);
    }),
  );

  test(
    "does not undo the checkpoint for which a sender has dropped a message",
    story(() => {
      const store = recipient(LONG);
      const live = open().claimRun("a");
      live.receive("note");
      pauseAfter(() => live.checkpoint({ isRead: true }), calling("write", /\.log$/));
      let isNameSynced = false;
      world.watch(({ call }) => {
        isNameSynced ||= calling("syncFolder", /live$/)(call);
      });
      send(store, "two");
      expect(world.disk.text(INBOX).length).toBeLessThan(LONG.length);
      // The simulator keeps a rename once either of its folders is synced. No disk promises that for the old one.
      if (!isNameSynced) world.disk.remove(`${META}/live/a.log`);
      expect([reboot().loadRun("a").isRead, unread()]).toEqual([true, ["two"]]);
    }),
  );

  test(
    "does not put a run back to sleep that a dead sender woke",
    story(() => {
      const first = queued("a");
      first.sendMessage("a", "other");
      first.claimNext().suspend({ message: "note" });
      pauseAfter(() => send(first, "one"), storing("a")).kill();
      send(open(), "two");
      expect(next(reboot())).toBe("a");
    }),
  );
});

describe("a sender that outsleeps its lease while the run begins to wait", () => {
  function overtaken(isWanted) {
    const store = queued("a");
    store.sendMessage("a", "other", "other");
    const [live, sender] = [store.claimNext(), far()];
    const sending = pause(() => send(sender, "late"), isWanted);
    lapse();
    live.suspend({ message: "note" });
    return sending.finish();
  }

  test(
    "stores nothing",
    story(() => {
      expect(overtaken((call) => call.name === "open" && call.args[0] === INBOX && call.args[1] !== "read")).toBe(
        "LOCK_LOST",
      );
      expect(unread()).toEqual(["other"]);
    }),
  );

  test(
    "is told so if it has appended, and wakes the run by sending again",
    story(() => {
      expect(overtaken(appending)).toBe("LOCK_LOST");
      send(open(), "late");
      expect([unread(), next()]).toEqual([["other", "late"], "a"]);
    }),
  );
});

test(
  "a run whose waker died before storing the message goes on waiting",
  story(() => {
    const store = queued("a");
    store.claimNext().suspend({ message: "note" });
    pause(() => send(store, "one"), naming).kill();
    expect([next(), state("a")]).toEqual([undefined, "waiting"]);
  }),
);

test(
  "a message that is sent again once it is consumed wakes nobody, and is no error once the run has completed",
  story(() => {
    const store = queued("a");
    send(store, "one");
    const live = store.claimNext();
    live.receive("note");
    live.suspend({ message: "note" });
    const before = world.disk.text(INBOX);
    send(store, "one");
    expect([state("a"), world.disk.text(INBOX)]).toEqual(["waiting", before]);
    store.claimRun("a").finish("completed");
    expect(["one", "two"].map((note) => outcomeOf(() => send(store, note)))).toEqual([undefined, "RUN_COMPLETED"]);
  }),
);

test(
  "a second message does not cost a woken run its place",
  story(() => {
    const store = queued("a");
    store.claimNext().suspend({ message: "note" });
    send(store, "one");
    pass(10);
    store.enqueue(job("b"));
    pass(10);
    send(store, "two");
    expect(next()).toBe("a");
  }),
);

test(
  "a clock that is set back hides no message, even if the inbox was lost",
  story(() => {
    const store = recipient("one");
    world.wallOffset -= HOUR;
    send(store, "two");
    expect(unread()).toEqual(["one", "two"]);
    consumeOne(store);
    world.disk.remove(INBOX);
    send(store, "three");
    expect(unread()).toEqual(["three"]);
  }),
);

test(
  "a consumed message stays consumed, and keeps its key, when the inbox is written anew",
  story(() => {
    const store = recipient(LONG);
    consumeOne(store);
    store.saveRun(job("a", { status: "paused" }));
    for (const note of ["two", LONG]) send(store, note);
    expect(world.disk.text(INBOX).length).toBeLessThan(LONG.length);
    expect([unread(), open().claimRun("a").receive("note").payload]).toEqual([["two"], "two"]);
  }),
);

test(
  "messages of several names are listed in the order of sending",
  story(() => {
    const store = recipient();
    for (const [payload, name] of ["x", "y", "x"].entries()) store.sendMessage("a", name, payload);
    expect([unread(), world.openDescriptors()]).toEqual([[0, 1, 2], []]);
  }),
);

test(
  "two calls of one store that read an inbox together miss no later message",
  story(() => {
    const store = recipient("one");
    unread(store);
    send(open(), "two");
    const reading = pause(
      () => store.listMessages("a"),
      (call) => calling("read", /\.inbox$/)(call) && !call.args.includes(0),
    );
    unread(store);
    reading.finish();
    send(open(), "three");
    expect(unread(store)).toEqual(["one", "two", "three"]);
  }),
);

test(
  "a reader forgets the messages that a restored inbox lacks",
  story(() => {
    const store = recipient("one");
    const backup = world.disk.text(INBOX);
    send(store, "two");
    unread(store);
    world.disk.put(INBOX, backup);
    expect(unread(store)).toEqual(["one"]);
  }),
);

test(
  "a reader that meets half a message gets it once it is whole",
  story(() => {
    const store = recipient("one", "two");
    const whole = world.disk.text(INBOX);
    world.disk.put(INBOX, whole.slice(0, -3));
    expect(unread(store)).toEqual(["one"]);
    world.disk.put(INBOX, whole);
    expect(unread(store)).toEqual(["one", "two"]);
  }),
);

test.each([
  ["its folder is a link", () => divert("messages")],
  ["it goes just before it is opened", () => failing(calling("open", /\.inbox$/), "ENOENT")],
])(
  "an inbox is not read if %s",
  story((_, spoil) => {
    recipient("one");
    spoil();
    expect(unread()).toEqual([]);
  }),
);

describe("an inbox that ends in", () => {
  const header = (number, key) => JSON.stringify({ number, name: "note", sentAt: 1, key });
  const [whole, ofFormat2] = [(text) => `${encodeRecord(`${text}\x1e`)}`, (text) => `${encodeRecord(text)}`];
  const second = (payload) => `M ${header(2)}\t${payload}`;

  function unreadWith(record, tail) {
    recipient();
    world.disk.put(INBOX, record(`I ${"0".repeat(24)}`) + record(`M ${header(1, "k")}\t1`) + tail);
    return unread();
  }

  test.each([
    ["a line that starts like no record", whole, "\nnonsense"],
    ["zeros in a record", whole, `${whole(second(22)).slice(0, -3)}\0\0\0`],
    ["a changed payload", whole, whole(second(22)).replace("\t22", "\t23")],
    ["a changed last character", whole, `${whole(second(22)).slice(0, -1)}x`],
    ["a record of an unknown kind", whole, whole(`X ${header(2)}`)],
    ["positions under an unknown kind", whole, whole('X {"note":1}')],
    ["a message without a number", whole, whole(`M ${header()}\t2`)],
    ["positions that are no numbers", whole, whole('C {"note":"all"}')],
    ["positions that are no record", whole, whole("C 1")],
    ["a changed payload of format 2", ofFormat2, ofFormat2(second('"two"')).replace("two", "tw0")],
  ])(
    "%s is damaged",
    story((_, record, tail) => {
      expect(unreadWith(record, tail)).toBe("RUN_DAMAGED");
    }),
  );

  test.each([
    ["a second message with one key", whole, whole(`M ${header(2, "k")}\t2`)],
    ["half a header of format 2", ofFormat2, ofFormat2(second(22)).slice(0, 20)],
    ["half a text of format 2", ofFormat2, ofFormat2(second('"two"')).slice(0, -2)],
    ["half a number of format 2", ofFormat2, ofFormat2(second(22)).slice(0, -1)],
  ])(
    "%s has only the messages before that",
    story((_, record, tail) => {
      expect(unreadWith(record, tail)).toEqual([1]);
    }),
  );

  test(
    "a message that was added to format 2 shows damage to that",
    story(() => {
      unreadWith(ofFormat2, "");
      open().sendMessage("a", "note", 22);
      expect(unread()).toEqual([1, 22]);
      world.disk.put(INBOX, world.disk.text(INBOX).replace("\t22\x1e", "\t2"));
      expect(unread()).toEqual([1]);
      world.disk.put(INBOX, `${world.disk.text(INBOX)}3\x1e`);
      expect([unread(), world.disk.text(INBOX).split("\x1e").length]).toEqual(["RUN_DAMAGED", 4]);
    }),
  );
});

test(
  "a run does not sleep on a damaged inbox",
  story(() => {
    const store = queued("a");
    store.sendMessage("a", "other");
    world.disk.put(INBOX, "");
    store.claimNext().suspend({ message: "note" });
    expect(outcomeOf(() => open().claimNext().receive("note"))).toBe("RUN_DAMAGED");
  }),
);

test(
  "a copy changes an inbox only if it has something to change",
  story(() => {
    const store = recipient("one", "two");
    expect([store.run(changeMessages, "a", () => undefined, {}), unread()]).toEqual([false, ["one", "two"]]);
    expect([store.run(changeMessages, "a", (all) => all.slice(1), {}), unread()]).toEqual([true, ["two"]]);
  }),
);

test(
  "a bad name or key, or a run that is not there, is refused",
  story(() => {
    const store = recipient();
    for (const [name, key] of [[["note"]], [""], ["x".repeat(257)], ["note", 1]])
      expect(outcomeOf(() => store.sendMessage("a", name, 1, { key }))).toBe("INVALID_ARGUMENT");
    expect(outcomeOf(() => store.listMessages("nobody"))).toBe("RUN_NOT_FOUND");
    expect(outcomeOf(() => store.sendMessage("nobody", "note"))).toBe("RUN_NOT_FOUND");
  }),
);

test(
  "the payloads of unread messages count towards the limit of bytes",
  story(() => {
    function* sizes(inbox) {
      yield* [];
      return [inbox.total, inbox.countUnread({ note: inbox.next("note").number })];
    }
    expect(recipient("1", "22", "333").run(withInbox, "a", sizes)).toEqual([
      { count: 3, bytes: 12 },
      { count: 2, bytes: 9 },
    ]);
    const add = (payload) => outcomeOf(() => checkInboxRoom({ count: 1, bytes: MAX_UNREAD_BYTES - 1 }, { payload }));
    expect([add("1"), add("22")]).toEqual([undefined, "LIMIT_EXCEEDED"]);
  }),
);

let fullInbox;

test(
  "a full inbox takes only a repeat, until a checkpoint has consumed a message",
  story(() => {
    const store = recipient();
    const message = (_, slot) => messageRecord({ number: slot + 1, name: "note", sentAt: 1, payload: "1" });
    fullInbox ??= Buffer.concat([
      nameRecord("0".repeat(24)),
      ...Array.from({ length: MAX_UNREAD_MESSAGES - 1 }, message),
    ]);
    world.disk.put(INBOX, fullInbox);
    // A sender reads a run that is larger than its inbox only if it must.
    store.updateRun("a", (run) => ({ ...run, text: "x".repeat(fullInbox.length + 1000) }));
    const live = store.claimRun("a");
    send(store, "last");
    live.receive("note");
    expect(["last", "more"].map((note) => outcomeOf(() => send(store, note)))).toEqual([undefined, "LIMIT_EXCEEDED"]);
    live.checkpoint({});
    expect(outcomeOf(() => send(store, "more"))).toBeUndefined();
  }),
);

test(
  "a repair keeps the message before the zeros that a power cut has left of the next",
  story(() => {
    recipient("one");
    world.disk.put(INBOX, world.disk.text(INBOX) + "\0".repeat(80));
    expect(unread()).toBe("RUN_DAMAGED");
    open().verify({ repair: true });
    expect(unread()).toEqual(["one"]);
  }),
);

test.each([
  ["a message", (store) => send(store, "one"), (store) => unread(store)[0] === "one"],
  ["a cancel request", (store) => store.requestCancel("a"), (store) => store.getCancelRequest("a") !== undefined],
])(
  "%s survives a power cut as the first write to a store that another program made",
  story((_, write, isThere) => {
    world.disk.put(`${ROOT}/f/a.json`, job("a", { status: "paused", createdAt: 1, updatedAt: 1 }));
    write(open());
    expect(isThere(reboot())).toBe(true);
  }),
);

test(
  "a reader does not hang on an inbox that is cut short under it",
  story(() => {
    const store = recipient("one", "two");
    const reading = pause(() => store.listMessages("a"), calling("read", /\.inbox$/));
    const file = world.disk.find(INBOX);
    file.data = file.data.subarray(0, file.data.lastIndexOf("\n"));
    expect(reading.finish()).toMatchObject([{ payload: "one" }]);
  }),
);
