// The schedules, with their next and last firings.

import { MINUTE } from "../../../admin/format.js";
import { change, type Read } from "../client.js";
import { useRead } from "../live.js";
import { Button } from "../parts/controls.js";
import { Dialog, showDialog } from "../parts/dialog.js";
import { Directory } from "../parts/paging.js";
import { Empty } from "../parts/states.js";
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
      <Button icon="play" label="Run now" onClick={() => (replaces ? showDialog(question) : act(run))} />{" "}
      <Button icon={paused ? "retry" : "pause"} label={paused ? "Resume" : "Pause"} onClick={() => act(flip)} />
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
  const columns = ["Schedule", "Flow", "Pattern", "Next", "Last", ...(readOnly ? [] : [""])];
  const row = (each: Row) => <ScheduleRow key={each.name} row={each} readOnly={readOnly} />;
  return (
    <Directory title="Schedules" noun="schedule" reading={reading} columns={columns} row={row}>
      <Empty icon="clock" title="No schedules">
        <p>A schedule queues a run at each tick of a cron pattern:</p>
        <pre>{'await store.setSchedule("nightly", {\n  cron: "30 2 * * *",\n  run: { flowName: "audit" },\n});'}</pre>
      </Empty>
    </Directory>
  );
}
