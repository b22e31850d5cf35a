// A run's condition in words.

import type { Condition } from "../admin/condition.js";
import { ago, duration } from "../admin/format.js";
import type { StoreData } from "../index.js";
import type { Cell } from "./table.js";
import { brief, json } from "./text.js";

/** Without its time. Empty if that is all that it waits for. */
export function awaited({ message, children }: StoreData["waitingFor"] = {}): string {
  return [message !== undefined && `the message ${json(message)}`, children && "its children"]
    .filter(Boolean)
    .join(" or ");
}

/** One cell, the most pressing first, since a narrow terminal cuts its end. */
export function remarkOn(
  { stuck, runAt, attempt = 1, error, waitingFor, status, substatus }: Condition,
  now: number,
): Cell {
  const due =
    runAt === undefined
      ? ""
      : stuck
        ? `overdue by ${duration(now - runAt, true)}`
        : runAt > now
          ? `due ${ago(runAt, now)}`
          : "due now";
  const { message, children } = waitingFor ?? {};
  const wanted = [message !== undefined && json(message), children && "children"].filter(Boolean).join(" or ");
  // The status has said so.
  const cause = substatus === "cancelled" ? error?.replace(/^cancelled(: |$)/, "") : error;
  const facts = [
    stuck === "overdue" ? due : stuck,
    wanted && `for ${wanted}`,
    !stuck && due,
    attempt > 1 && `attempt ${attempt}`,
  ];
  const text = [facts.filter(Boolean).join(", "), cause && brief(cause)].filter(Boolean).join(": ");
  return [text, stuck ? "red" : status === "failed" ? undefined : "dim"];
}
