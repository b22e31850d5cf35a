// A run's phases, a page at a time.

import { hasEnded } from "../../admin/actions.js";
import { whyStuck } from "../../admin/condition.js";
import { extentOf, fieldsOf, lengthOf, type Phase, phasesOf } from "../../admin/phases.js";
import type { Run } from "../../index.js";
import type { Call } from "./call.js";
import { excerpt, preview } from "./preview.js";
import { loadRun } from "./run.js";

const PAGE_STEPS = 100;
const MAX_ATTEMPTS = 10;

const VIEWS = {
  all: (phases: Phase[]) => phases.sort((a, b) => (a.start ?? Infinity) - (b.start ?? Infinity) || 0),
  failed: (phases: Phase[]) =>
    phases.filter(({ status, error, attempts }) => status === "failed" || error || attempts.length > 0),
  open: (phases: Phase[]) => phases.filter(({ status }) => status === "running" || status === "waiting"),
  slowest: (phases: Phase[]) => phases.sort((a, b) => lengthOf(b) - lengthOf(a)),
};

const stepOf = ({ status, error, attempts, ...rest }: Phase, run: Run) => ({
  ...rest,
  hasTimedOut:
    rest.kind === "message" && status === "completed" && fieldsOf(run.phases?.[rest.name]).result === undefined,
  status: excerpt(status, 40),
  error: excerpt(error),
  attempts: attempts.slice(-MAX_ATTEMPTS).map((attempt) => ({ ...attempt, error: excerpt(attempt.error) })),
});

export type Step = ReturnType<typeof stepOf>;

export async function steps(call: Call) {
  const { store, params } = call;
  const run = await loadRun(call);
  const isOver = hasEnded(run) || (run.status === "running" && (await whyStuck(store, run)) === "owner dead");
  const phases = phasesOf(run, isOver ? run.updatedAt : Math.max(Date.now(), run.updatedAt));
  const text = params.optional("name")?.toLowerCase() ?? "";
  const view = VIEWS[params.oneOf("view", ["all", "failed", "open", "slowest"]) ?? "all"];
  const chosen = view(phases.filter(({ name }) => name.toLowerCase().includes(text)));
  const skip = params.count("skip") ?? 0;
  const page = chosen.slice(skip, skip + PAGE_STEPS);
  return {
    steps: page.map((phase) => stepOf(phase, run)),
    ...extentOf(page),
    runFirst: extentOf(phases).first,
    total: phases.length,
    matching: chosen.length,
    pageSize: PAGE_STEPS,
  };
}

/** What the page has not drawn of one phase. */
export async function step(call: Call) {
  const phases = fieldsOf((await loadRun(call)).phases);
  const name = call.params.text("name");
  const phase = Object.hasOwn(phases, name) ? phases[name] : null;
  if (fieldsOf(phase) !== phase || Array.isArray(phase)) return preview(phase);
  const drawn = ["kind", "status", "startedAt", "endedAt", "until", "order", "attempt", "attemptAt", "attempts"];
  return preview(Object.fromEntries(Object.entries(fieldsOf(phase)).filter(([field]) => !drawn.includes(field))));
}
