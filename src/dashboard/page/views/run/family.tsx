// A run among its ancestors and descendants.

import { count } from "../../../../admin/format.js";
import { useRead } from "../../live.js";
import { Card } from "../../parts/card.js";
import { Loaded } from "../../parts/states.js";
import { StatusIcon, stateOf } from "../../parts/status.js";
import { When } from "../../parts/time.js";
import { href, runHref } from "../../route.js";

const MAX_INDENT = 10;

export function Family({ id }: { id: string }) {
  const reading = useRead("family", { id });
  const { rows = [], children = 0 } = reading.data ?? {};
  if (rows.length <= 1 && !reading.error) return null;
  const all = children > 1 && <a href={href("runs", { parent: id })}>List all {count(children)} children</a>;
  return (
    <Card title="Family" tools={all}>
      <Loaded reading={reading}>
        {() => (
          <ul class="list">
            {rows.map(({ run, depth, name }, slot) => {
              const indent = { paddingLeft: `${16 + Math.min(depth, MAX_INDENT) * 20}px` };
              if (typeof run === "string")
                return (
                  <li key={slot} class="faint" style={indent}>
                    {run}
                  </li>
                );
              return (
                <li key={run.runId} style={indent} aria-current={run.runId === id || undefined}>
                  <StatusIcon state={stateOf(run)} />
                  <a class="whole-row id" data-row href={runHref(run.runId)}>
                    {run.runId}
                  </a>
                  <span class="remark">{name ?? run.flowName}</span>
                  <When time={run.updatedAt} />
                </li>
              );
            })}
          </ul>
        )}
      </Loaded>
    </Card>
  );
}
