// What the store knows of a run.

import { amount, attemptOutOf, duration, timestamp } from "../../../../admin/format.js";
import type { RunDetails } from "../../../api/run.js";
import { Card, FactList } from "../../parts/card.js";
import { Labels, Took } from "../../parts/run-table.js";
import { When } from "../../parts/time.js";
import { FailedAttempts } from "../../parts/value.js";
import { runHref } from "../../route.js";

export function Facts({ run }: { run: RunDetails }) {
  const { owner, queue, attempt, times, parentRunId, schedule, errors, labels = {}, metrics = {} } = run;
  const spent = Object.entries(times).map(([state, ms]) => `${duration(ms)} ${state}`);
  const facts = {
    Created: timestamp(run.createdAt),
    Updated: <When time={run.updatedAt} />,
    [run.status === "completed" || run.status === "failed" ? "Took" : "So far"]: run.substatus !== "queued" && (
      <Took run={run} />
    ),
    Spent: spent.join("\n"),
    Attempt: attempt !== undefined && attemptOutOf(run.status, attempt, queue?.maxAttempts),
    Owner: owner && `pid ${owner.pid}${owner.host ? ` on ${owner.host}` : ""}${owner.alive ? "" : ", gone"}`,
    Parent: parentRunId && <a href={runHref(parentRunId)}>{parentRunId}</a>,
    Schedule: schedule?.name,
    Group: queue?.group,
    Priority: queue?.priority || undefined,
    Key: queue?.key,
    Exclusive: queue?.exclusive,
    Deadline: queue?.deadline !== undefined && timestamp(queue.deadline),
    Labels: Object.keys(labels).length > 0 && <Labels labels={labels} />,
  };
  const failures = errors.map(({ attempt, at, message }) => ({
    heading: (
      <>
        Attempt {attempt}, <When time={at} />
      </>
    ),
    error: message,
  }));
  return (
    <aside class="stack">
      <Card title="Details">
        <FactList facts={Object.entries(facts)} />
      </Card>
      {Object.keys(metrics).length > 0 && (
        <Card title="Metrics">
          <FactList facts={Object.entries(metrics).map(([name, sum]) => [name, amount(sum)])} />
        </Card>
      )}
      {errors.length > 0 && (
        <Card title="Failed attempts">
          <FailedAttempts items={failures} />
        </Card>
      )}
    </aside>
  );
}
