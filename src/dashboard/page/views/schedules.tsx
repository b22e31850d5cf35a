// The schedules, with their next and last firings.

import { MINUTE } from "../../../admin/format.js";
import { change, type Read } from "../client.js";
import { useRead } from "../live.js";
import { Dialog, showDialog } from "../parts/dialog.js";
import { Icon } from "../parts/icon.js";
import { FindField, Pager } from "../parts/paging.js";
import { Empty, Loaded } from "../parts/states.js";
import { Status, stateOf } from "../parts/status.js";
import { When } from "../parts/time.js";
import { act } from "../parts/toast.js";
import { href, paramsOf, runHref } from "../route.js";

type Row = Read<"schedules">["rows"][number];

function NextFiring({ row: { paused, nextAt } }: { row: Row }) {
  if (paused) return <Status state="paused" />;
  if (nextAt === undefined) return <span class="faint">never</span>;
  // Nothing but a worker that asks for the flow's runs fires a schedule.
  return (
    <>
      <When time={nextAt} /> {Date.now() - nextAt > MINUTE && <strong class="bad">no worker has fired it</strong>}
    </>
  );
}

function Buttons({ row: { name, paused, replaces } }: { row: Row }) {
  const run = async () => `Queued ${(await change("runSchedule", { name })).runId}`;
  const question = (
    <Dialog title={`Run ${name} now?`} confirm={{ label: "Run now", destroys: true, run }}>
      <p>Its new run replaces the unfinished one, which is cancelled with its children.</p>
    </Dialog>
  );
  async function flip(): Promise<string> {
    await change("pauseSchedule", { name }, { paused: !paused });
    return `${paused ? "Resumed" : "Paused"} ${name}`;
  }
  return (
    <td class="number">
      <button type="button" onClick={() => (replaces ? showDialog(question) : act(run))}>
        <Icon name="play" /> Run now
      </button>{" "}
      <button type="button" onClick={() => act(flip)}>
        <Icon name={paused ? "retry" : "pause"} /> {paused ? "Resume" : "Pause"}
      </button>
    </td>
  );
}

function ScheduleRow({ row, readOnly }: { row: Row; readOnly: boolean }) {
  const { name, flowName, cron, timeZone, lastAt, lastRun } = row;
  return (
    <tr>
      <td class="name">{name}</td>
      <td>
        <a data-row href={href("runs", { flow: flowName })}>
          {flowName}
        </a>
      </td>
      <td class="tags">
        <code>{cron}</code> <span class="faint">{timeZone}</span>
      </td>
      <td>
        <NextFiring row={row} />
      </td>
      <td class="tags">
        {lastRun && (
          <a href={runHref(lastRun.runId)} title={lastRun.runId}>
            <Status state={stateOf(lastRun)} />
          </a>
        )}
        {lastAt === undefined ? <span class="faint">not yet</span> : <When time={lastAt} />}
      </td>
      {!readOnly && <Buttons row={row} />}
    </tr>
  );
}

export function Schedules({ params, readOnly }: { params: URLSearchParams; readOnly: boolean }) {
  const reading = useRead("schedules", paramsOf(params));
  return (
    <>
      <div class="heading">
        <h1>Schedules</h1>
        {Boolean(reading.data?.total) && <FindField label="Find a schedule" param="q" />}
      </div>
      <div class="card scrolls">
        <Loaded reading={reading}>
          {({ rows, total, matching, pageSize }) =>
            total === 0 ? (
              <Empty icon="clock" title="No schedules">
                <p>A schedule queues a run at each tick of a cron pattern:</p>
                <pre>
                  {'await store.setSchedule("nightly", {\n  cron: "30 2 * * *",\n  run: { flowName: "audit" },\n});'}
                </pre>
              </Empty>
            ) : matching === 0 ? (
              <Empty icon="search" title="No schedules match" />
            ) : (
              <>
                <table class="roomy">
                  <thead>
                    <tr>
                      {["Schedule", "Flow", "Pattern", "Next", "Last"].map((title) => (
                        <th key={title}>{title}</th>
                      ))}
                      {!readOnly && <th aria-label="Actions" />}
                    </tr>
                  </thead>
                  <tbody>
                    {rows.map((row) => (
                      <ScheduleRow key={row.name} row={row} readOnly={readOnly} />
                    ))}
                  </tbody>
                </table>
                <Pager matching={matching} pageSize={pageSize} />
              </>
            )
          }
        </Loaded>
      </div>
    </>
  );
}
