// The groups of the queue: their backlog, their limits, and the runs that use those up.

import { count, exactDuration } from "../../../admin/format.js";
import type { Group } from "../../../admin/groups.js";
import { change } from "../client.js";
import { useRead } from "../live.js";
import { Icon } from "../parts/icon.js";
import { CountCell, RunLinks } from "../parts/links.js";
import { FindField, Pager } from "../parts/paging.js";
import { Empty, Loaded } from "../parts/states.js";
import { Status } from "../parts/status.js";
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
      <td class="number">{due > 0 ? count(due) : <span class="faint">–</span>}</td>
      <td class="number">
        {oldestDueAt === undefined ? <span class="faint">–</span> : <Elapsed start={oldestDueAt} />}
      </td>
      <td class="holders">
        <RunLinks ids={heldBy} total={running} />
      </td>
      {!readOnly && (
        <td class="number">
          <button type="button" onClick={flip}>
            <Icon name={paused ? "play" : "pause"} /> {paused ? "Resume" : "Pause"}
          </button>
        </td>
      )}
    </tr>
  );
}

export function Queues({ params, readOnly }: { params: URLSearchParams; readOnly: boolean }) {
  const reading = useRead("groups", paramsOf(params));
  return (
    <>
      <div class="heading">
        <h1>Queues</h1>
        {Boolean(reading.data?.total) && <FindField label="Find a group" param="q" />}
      </div>
      <div class="card scrolls">
        <Loaded reading={reading}>
          {({ rows, total, matching, pageSize }) =>
            total === 0 ? (
              <Empty title="The queue is empty">
                <p>A group appears here while it has unfinished runs or limits. By default, each flow is one.</p>
                <pre>runstore limit build --concurrency 2</pre>
              </Empty>
            ) : matching === 0 ? (
              <Empty icon="search" title="No groups match" />
            ) : (
              <>
                <table class="roomy">
                  <thead>
                    <tr>
                      <th>Group</th>
                      <th>Limits</th>
                      {["Running", "Queued", "Waiting", "Due", "Longest due"].map((title) => (
                        <th key={title} class="number">
                          {title}
                        </th>
                      ))}
                      <th class="holders">Held by</th>
                      {!readOnly && <th aria-label="Actions" />}
                    </tr>
                  </thead>
                  <tbody>
                    {rows.map((row) => (
                      <GroupRow key={row.group} row={row} readOnly={readOnly} />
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
