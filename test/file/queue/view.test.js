// The queue's view of the index, which is kept up step by step, against one that is worked out from all entries.
import fc from "fast-check";
import { expect, test } from "vitest";
import { QueueView } from "../../../src/file/state/view.ts";
import { dice } from "../../sim/dice.js";
import { cases } from "../../support/kit.js";

const IDS = ["a", "b", "c", "d", "e", "f"];
const NOW = 5;
const STATES = [
  ...Array(4).fill({ status: "paused", substatus: "queued" }),
  { status: "blocked", substatus: "waiting" },
  ...["running", "paused", "failed", "completed"].map((status) => ({ status })),
  ...["blocked", "failed"].map((status) => ({ status, claimed: true })),
];

function entryOf(runId, roll) {
  const any = (...values) => values[roll(values.length)];
  const rarely = (...values) => (roll(3) === 0 ? any(...values) : undefined);
  const { claimed, ...state } = any(...STATES);
  const entry = { runId, flowName: any("f", "g"), parentRunId: any("a", "a", "b", undefined), ...state };
  if (roll(10) === 0) return any(entry, undefined);
  const line = any(undefined, {
    exclusive: any("k", "k", "l"),
    ticket: 10 * roll(4) + IDS.indexOf(runId),
    holdsKey: runId === "c" ? any(true, undefined) : undefined,
    replaces: rarely(true),
    order: rarely(1, 2),
  });
  const terms = { deadline: rarely(4, 8, 9), cancelWithParent: rarely("failed"), children: rarely(true, 2), claimed };
  const place = { priority: any(0, 0, 1), queuedAt: any(1, 2), serial: any(1, 2), ...terms, ...line };
  return { ...entry, group: any("x", "y"), runAt: any(1, 1, 3, 7, 8, undefined), place };
}

const hasEnded = ({ status }) => status === "failed" || status === "completed";
const isOver = (run) => hasEnded(run) && !run.place?.claimed;
const isClaimed = (run) => run.status === "running" || run.place.claimed;
const ids = (runs) => [...runs].map(({ runId }) => runId);
const sorted = (runs, keyOf) => runs.toSorted((a, b) => (`${keyOf(a)}` < `${keyOf(b)}` ? -1 : 1));
const earliest = (times) => Math.min(...times.filter((time) => time > NOW));

function modelOf(all) {
  const queue = all.filter(({ place }) => place);
  const lineOf = (key) => queue.filter(({ place }) => key && place.exclusive === key);
  const membersOf = (key) =>
    sorted(
      lineOf(key).filter((run) => !isOver(run) && (run.substatus || isClaimed(run) || run.place.holdsKey)),
      ({ place }) => [place.holdsKey ? 0 : 1, 100 + place.ticket],
    );
  const isReplaced = ({ place }) =>
    membersOf(place.exclusive).some((other) => other.place.replaces && other.place.ticket > place.ticket);
  const childrenOf = ({ runId }) => all.filter((run) => run.parentRunId === runId && !isOver(run));
  const hasLostParent = ({ place, parentRunId }) =>
    place.cancelWithParent && all.some((run) => run.runId === parentRunId && run.status === "failed" && isOver(run));
  const mayWake = (run) => run.place.children === true && childrenOf(run).length === 0;
  const open = queue.filter((run) => !hasEnded(run));
  const ready = queue.filter(
    (run) => run.substatus && (!run.place.exclusive || membersOf(run.place.exclusive)[0] === run),
  );
  return {
    due: sorted(
      ready.filter(({ runAt }) => runAt <= NOW),
      ({ runId, runAt, place }) => [1 - place.priority, runAt, place.queuedAt, place.serial, runId],
    ),
    toReview: [
      ...ids(open.filter((run) => run.place.deadline <= NOW || mayWake(run) || hasLostParent(run))),
      ...ids(open.filter((run) => membersOf(run.place.exclusive).includes(run) && isReplaced(run))),
    ],
    summary: {
      times: [earliest(ready.map(({ runAt }) => runAt)), earliest(open.map(({ place }) => place.deadline))],
      unfinished: ids(queue.filter((run) => !isOver(run))).sort(),
      claimed: ids(queue.filter((run) => run.group === "x" && isClaimed(run))).sort(),
      children: ids(all.filter(({ parentRunId }) => parentRunId === "a")).sort(),
      unfinishedChildren: ids(childrenOf({ runId: "a" })).sort(),
      members: ids(membersOf("k")),
      replaced: ids(membersOf("k").filter(isReplaced)),
      ordered: ids(
        sorted(
          lineOf("k").filter(({ place }) => place.order),
          (run) => [9 - run.place.order, run.runId],
        ),
      ),
      lastTicket: Math.max(0, ...membersOf("k").map(({ place }) => place.ticket)),
    },
  };
}

function summaryOf(view) {
  const line = view.lines.get("k");
  return {
    times: [view.due.nextDueAt, view.nextDeadline],
    unfinished: [...view.unfinished].sort(),
    claimed: [...(view.claimed.get("x") ?? [])].sort(),
    children: [...(view.children.get("a") ?? [])].sort(),
    unfinishedChildren: [...(view.unfinishedChildren.get("a") ?? [])].sort(),
    members: ids(line?.members ?? []),
    replaced: ids(line?.replaced() ?? []),
    ordered: ids(line?.ordered ?? []),
    lastTicket: line?.lastTicket ?? 0,
  };
}

/** The ids that `first` gives if each is skipped in its turn. */
function inOrder(first) {
  const found = [];
  const isSkipped = ({ runId }) => found.includes(runId);
  for (let run = first(isSkipped); run; run = first(isSkipped)) found.push(run.runId);
  return found.join();
}

function checkChanges(seed) {
  const [roll, entries] = [dice(seed), new Map()];
  const view = new QueueView(entries);
  let reviewed = [];
  for (let step = 0; step < 60; step++) {
    const id = IDS[roll(IDS.length)];
    const [old, entry] = [entries.get(id), entryOf(id, roll)];
    if (entry) entries.set(id, entry);
    else entries.delete(id);
    view.update(old, entry);
    view.expire(NOW);
    while (!view.due.advance(NOW, 1));

    const { due, toReview, summary } = modelOf([...entries.values()]);
    const actual = [
      summaryOf(view),
      inOrder((isSkipped) => view.due.first({ isFull: () => false, isSkipped })),
      inOrder((isSkipped) => view.due.first({ flows: ["f"], isFull: (group) => group === "x", isSkipped })),
      inOrder((isSkipped) => view.due.firstOfGroup("x", undefined, isSkipped)),
      toReview.filter((each) => !view.toReview.has(each) && (each === id || !reviewed.includes(each))),
    ];
    const dueWhere = (isWanted) => ids(due.filter(isWanted)).join();
    const expected = [
      summary,
      dueWhere(() => true),
      dueWhere(({ flowName, group }) => flowName === "f" && group !== "x"),
      dueWhere(({ group }) => group === "x"),
      [],
    ];
    if (JSON.stringify(actual) !== JSON.stringify(expected)) expect(actual).toEqual(expected);
    view.toReview.clear();
    reviewed = toReview;
  }
}

test("the view proposes every run that is due or needs a review, in order, after any changes", () =>
  fc.assert(fc.property(fc.noBias(fc.nat()), checkChanges), cases(20)));
