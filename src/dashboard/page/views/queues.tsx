// The groups of the queue: their backlog, their limits, and the runs that use those up.

import { count, exactDuration } from "../../../admin/format.js";
import type { Group } from "../../../admin/groups.js";
import { change } from "../client.js";
import { useRead } from "../live.js";
import { Button } from "../parts/controls.js";
import { CountCell, RunLinks } from "../parts/links.js";
import { Directory } from "../parts/paging.js";
import { Empty } from "../parts/states.js";
import { Status } from "../parts/status.js";
import { NumberCell, numbers } from "../parts/table.js";
import { Elapsed } from "../parts/time.js";
import { act, unlessRefused } from "../parts/toast.js";
import { href, paramsOf } from "../route.js";

function GroupRow({ row, readOnly }: { row: Group; readOnly: boolean }) {
  const { group, queued, due, running, waiting, oldestDueAt, heldBy } = row;
  const { paused = false, concurrency, rate } = row.limits;
  const report = paused ? `Resumed ${group}` : `Paused ${group}. Its running runs go on.`;
  const flip = () => act(() => unlessRefused(change("pauseGroup", { name: group }, { paused: !paused }), report));
  return (
    <tr>
      <td class="name">
        {group.endsWith("*") ? (
          group
        ) : (
          <a data-row href={href("runs", { group })}>
            {group}
          </a>
        )}
      </td>
      <td class="tags">
        {paused && <Status state="paused" />}
        {concurrency !== undefined && (
          <span class={running >= concurrency ? "status queue" : "tag"}>{count(concurrency)} at once</span>
        )}
        {rate && (
          <span class="tag">
            {count(rate.max)} per {exactDuration(rate.perMs)}
          </span>
        )}
      </td>
      <CountCell runs={running} filter={{ group, status: "running" }} />
      <CountCell runs={queued} filter={{ group, status: "queued" }} />
      <CountCell runs={waiting} filter={{ group, status: "waiting" }} />
      <NumberCell>{due > 0 && count(due)}</NumberCell>
      <NumberCell>{oldestDueAt !== undefined && <Elapsed start={oldestDueAt} />}</NumberCell>
      <td class="holders">
        <RunLinks ids={heldBy} total={running} />
      </td>
      {!readOnly && (
        <td class="number">
          <Button icon={paused ? "play" : "pause"} label={paused ? "Resume" : "Pause"} onClick={flip} />
        </td>
      )}
    </tr>
  );
}

const COLUMNS = [
  "Group",
  "Limits",
  ...numbers("Running", "Queued", "Waiting", "Due", "Longest due"),
  { title: "Held by", look: "holders" },
];

export function Queues({ params, readOnly }: { params: URLSearchParams; readOnly: boolean }) {
  const reading = useRead("groups", paramsOf(params));
  const row = (each: Group) => <GroupRow key={each.group} row={each} readOnly={readOnly} />;
  return (
    <Directory title="Queues" noun="group" reading={reading} columns={readOnly ? COLUMNS : [...COLUMNS, ""]} row={row}>
      <Empty title="The queue is empty">
        <p>A group appears here while it has unfinished runs or limits. By default, each flow is one.</p>
        <pre>runstore limit build --concurrency 2</pre>
      </Empty>
    </Directory>
  );
}
