// Runs as rows.

import type { Row } from "../../api/runs.js";
import { withoutEscapes } from "../ansi.js";
import { href, runHref } from "../route.js";
import { Icon } from "./icon.js";
import { Status, StatusIcon, stateOf } from "./status.js";
import { Table } from "./table.js";
import { Elapsed, When } from "./time.js";

export const awaitedBy = ({ messages, awaitsChildren }: Row): string =>
  [...messages.map((name) => `“${name}”`), ...(awaitsChildren ? ["its children"] : [])].join(" or ");

export const HOLDS: Record<string, string> = {
  paused: "its group is paused",
  concurrency: "its group is full",
  rate: "its group has reached its rate",
  exclusive: "another run has its exclusive key",
};

/** Without the word that its status says. */
export const causeOf = (error: string): string => error.replace(/^(cancelled|expired)(: |$)/, "");

/** Nothing for a run that has not started. */
export function Took({ run }: { run: Row }) {
  const { status, substatus, stuck, createdAt, updatedAt } = run;
  const goesOn = (status === "running" && !stuck) || substatus === "waiting";
  return substatus === "queued" ? null : <Elapsed start={createdAt} end={goesOn ? undefined : updatedAt} />;
}

export function Labels({ labels = {} }: { labels?: Record<string, string> }) {
  return (
    <>
      {Object.entries(labels).map(([key, value]) => (
        <a key={key} class="tag" href={href("runs", { label: `${key}=${value}` })}>
          {key}={value}
        </a>
      ))}
    </>
  );
}

/** What someone who scans a list wants to know, the most pressing first. */
function Remark({ run }: { run: Row }) {
  const { match, stuck, runAt, attempt = 1, error, heldBack } = run;
  if (match) {
    return (
      <>
        <code>{match.path}</code> {match.excerpt}
      </>
    );
  }
  const awaited = awaitedBy(run);
  const cause = withoutEscapes(causeOf(error ?? ""));
  return (
    <>
      {stuck && <strong class="bad">{stuck}</strong>}
      {heldBack && <span>{HOLDS[heldBack.reason]}</span>}
      {awaited && <span>for {awaited}</span>}
      {runAt !== undefined && (
        <span>
          {awaited ? "ends" : "due"} <When time={runAt} />
        </span>
      )}
      {attempt > 1 && <span>attempt {attempt}</span>}
      {cause && <span title={cause}>{cause}</span>}
    </>
  );
}

const COLUMNS = [
  { title: "Status", look: "state" },
  { title: "Run", look: "id" },
  { title: "Flow", look: "flow" },
  "Details",
  { title: "Took", look: "number took" },
  { title: "Updated", look: "number updated" },
];

export function RunTable({ rows }: { rows: readonly Row[] }) {
  return (
    <Table look="runs" columns={COLUMNS}>
      {rows.map((run) => (
        <tr key={run.runId}>
          <td class="state">
            <Status state={stateOf(run)} />
          </td>
          <td class="id">
            <a class="whole-row" data-row href={runHref(run.runId)} title={run.runId}>
              {run.runId}
            </a>
            {run.pinned && (
              <span class="mark" role="img" aria-label="pinned">
                <Icon name="pin" />
              </span>
            )}
          </td>
          <td class="flow">
            <a href={href("runs", { flow: run.flowName })}>{run.flowName}</a>
          </td>
          <td class="remark">
            <Remark run={run} />
            <Labels labels={run.labels} />
          </td>
          <td class="number took">
            <Took run={run} />
          </td>
          <td class="number updated">
            <When time={run.updatedAt} />
          </td>
        </tr>
      ))}
    </Table>
  );
}

/** For half the page's width. */
export function RunList({ rows }: { rows: readonly Row[] }) {
  return (
    <ul class="list">
      {rows.map((run) => (
        <li key={run.runId}>
          <StatusIcon state={run.stuck ? "stuck" : stateOf(run)} />
          <a class="whole-row id" data-row href={runHref(run.runId)}>
            {run.runId}
          </a>
          <span class="remark">
            <Remark run={run} />
          </span>
          <When time={run.updatedAt} />
        </li>
      ))}
    </ul>
  );
}
