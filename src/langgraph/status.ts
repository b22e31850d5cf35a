// A thread's status, worked out from its latest checkpoint and that checkpoint's writes. LangGraph does not tell a saver
// when a graph stops, or why.

import { ERROR, INTERRUPT, RESUME } from "@langchain/langgraph-checkpoint";
import { isTrigger } from "./channels.js";
import type { Ref } from "./records.js";
import type { ThreadStatus } from "./run.js";
import { orderOf, type Step } from "./window.js";

/** Comes with the error of a node that has an error handler. The graph goes on then. */
const HANDLED_ERROR = "__error_source_node__";
/** The task of the writes that a `Command` brings as input. */
const INPUT_TASK = "00000000-0000-0000-0000-000000000000";

export interface Standing {
  readonly status: ThreadStatus;
  /** The interrupts that wait for an answer. */
  readonly interrupts: readonly Ref[];
  /** The errors of the nodes that failed when they last ran. */
  readonly errors: readonly Ref[];
}

/** A graph that stopped before a node, as at a breakpoint or in a crash, is `paused`, which retention spares. */
export function standingOf(latest: Step | undefined): Standing {
  // LangGraph keeps a task's old interrupt or error beside its newer writes, so only its last record counts.
  const interrupts = new Map<string, Ref>();
  const errors = new Map<string, Ref>();
  let hasWork = latest?.checkpoint?.next.length !== 0;
  for (const { seq, task, values } of [...(latest?.writes.values() ?? [])].sort((a, b) => orderOf(a) - orderOf(b))) {
    const names = values.map(({ name }) => name);
    const isAnswer = names.includes(RESUME) && (task === INPUT_TASK || names.length === 1);
    // An answer makes every unfinished task run again. One that is still unanswered then repeats its interrupt.
    for (const found of [interrupts, errors]) isAnswer ? found.clear() : found.delete(task);
    if (names.includes(INTERRUPT)) interrupts.set(task, [seq, names.indexOf(INTERRUPT)]);
    if (names.includes(ERROR) && !names.includes(HANDLED_ERROR)) errors.set(task, [seq, names.indexOf(ERROR)]);
    hasWork ||= task === INPUT_TASK && names.some((name) => isTrigger(name, latest?.checkpoint?.values ?? []));
  }
  const status = interrupts.size > 0 ? "blocked" : errors.size > 0 ? "failed" : hasWork ? "paused" : "completed";
  return { status, interrupts: [...interrupts.values()], errors: [...errors.values()] };
}
