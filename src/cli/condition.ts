// A run's condition in words.

import type { Condition } from "../admin/condition.js";
import { ago, duration } from "../admin/format.js";
import type { Explanation, StoreData } from "../index.js";
import { nameRuns } from "./removals.js";
import type { Cell } from "./table.js";
import { brief, json } from "./text.js";

const namesOf = (message: string | readonly string[]): string => [message].flat().map(json).join(" or ");

/** Why a due run has not started. Empty for a run that is not due. */
export function whyNotStarted({ reason, heldBy = [], until = 0 }: Explanation, now: number): string {
  if (reason === "due") return "no worker of its flow is free";
  if (reason === "paused") return "its group is paused";
  if (reason === "concurrency") return `its group is full${heldBy.length > 0 ? `: ${nameRuns(heldBy)}` : ""}`;
  if (reason === "rate") return `its group's rate allows the next start ${ago(until, now)}`;
  return reason === "exclusive" ? `its exclusive key goes first to ${nameRuns(heldBy)}` : "";
}

/** Without its time. Empty if that is all that it waits for. */
export function awaited({ message, children }: StoreData["waitingFor"] = {}): string {
  return [message !== undefined && `the message ${namesOf(message)}`, children && "its children"]
    .filter(Boolean)
    .join(" or ");
}

/** One cell, the most pressing first, since a narrow terminal cuts its end. */
export function remarkOn(
  { stuck, runAt, attempt = 1, error, waitingFor, heldBack, status, substatus }: Condition,
  now: number,
): Cell {
  const due =
    runAt === undefined
      ? ""
      : stuck
        ? `overdue by ${duration(now - runAt, true)}`
        : runAt > now
          ? `${waitingFor?.message || waitingFor?.children ? "times out" : "due"} ${ago(runAt, now)}`
          : "due now";
  const { message, children } = waitingFor ?? {};
  const wanted = [message !== undefined && namesOf(message), children && "children"].filter(Boolean).join(" or ");
  // The status has said so.
  const cause =
    substatus === "cancelled" || substatus === "expired" ? error?.replace(/^(cancelled|expired)(: |$)/, "") : error;
  const facts = [
    stuck === "overdue" ? due : stuck,
    wanted && `for ${wanted}`,
    !stuck && due,
    heldBack && whyNotStarted(heldBack, now),
    attempt > 1 && `attempt ${attempt}`,
  ];
  const text = [facts.filter(Boolean).join(", "), cause && brief(cause)].filter(Boolean).join(": ");
  return [text, stuck ? "red" : status === "failed" ? undefined : "dim"];
}
