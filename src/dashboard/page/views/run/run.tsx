// One run.

import { count } from "../../../../admin/format.js";
import type { RunDetails } from "../../../api/run.js";
import { useRead } from "../../live.js";
import { Card } from "../../parts/card.js";
import { Choices } from "../../parts/controls.js";
import { Icon } from "../../parts/icon.js";
import { Empty, Loaded, sentence } from "../../parts/states.js";
import { Status, stateOf } from "../../parts/status.js";
import { Value } from "../../parts/value.js";
import { href, runHref } from "../../route.js";
import { Actions } from "./actions.js";
import { Facts } from "./facts.js";
import { Family } from "./family.js";
import { Headline } from "./headline.js";
import { Outputs } from "./outputs.js";
import { Events, Messages, RawJson, Workspaces } from "./records.js";
import { Waterfall } from "./waterfall.js";

interface Props {
  run: RunDetails;
  params: URLSearchParams;
}

function Summary({ run, params }: Props) {
  const values = Object.entries({ Input: run.input, Result: run.result, "Other fields": run.fields });
  return (
    <div class="with-side">
      <div class="stack">
        <Waterfall id={run.runId} params={params} />
        <Family id={run.runId} />
        {values.map(
          ([title, value]) =>
            value && (
              <Card key={title} title={title}>
                <Value of={value} />
              </Card>
            ),
        )}
      </div>
      <Facts run={run} />
    </div>
  );
}

function Tabs({ run, params }: Props) {
  const { runId: id } = run;
  const tabs = {
    summary: <Summary run={run} params={params} />,
    outputs: <Outputs run={run} params={params} />,
    events: <Events id={id} params={params} />,
    messages: <Messages id={id} />,
    ...(run.hasWorkspaces && { workspaces: <Workspaces id={id} /> }),
    json: <RawJson id={id} />,
  };
  const names = Object.keys(tabs) as (keyof typeof tabs)[];
  const shown = names.find((name) => name === params.get("tab")) ?? "summary";
  const outputs = run.outputs > 0 && <span class="tag">{count(run.outputs)}</span>;
  const items = names.map((name) => ({
    title: [name === "json" ? "JSON" : sentence(name), name === "outputs" && outputs],
    href: runHref(id, { tab: name === "summary" ? undefined : name }),
    isOn: name === shown,
  }));
  return (
    <>
      <Choices label="Parts of the run" look="tabs" items={items} />
      {tabs[shown]}
    </>
  );
}

export function RunView({ id, params, readOnly }: { id: string; params: URLSearchParams; readOnly: boolean }) {
  const reading = useRead("run", { id });
  if (reading.error?.code === "RUN_NOT_FOUND") {
    return (
      <Empty icon="search" title={`There is no run ${id}`}>
        It may have been removed. <a href={href("runs", { q: id })}>Search for this text</a>
      </Empty>
    );
  }
  return (
    <Loaded reading={reading}>
      {(run) => (
        <>
          <div class="heading">
            <div>
              <nav class="trail" aria-label="Above this run">
                <a href="#/runs">Runs</a>
                <a href={href("runs", { flow: run.flowName })}>{run.flowName}</a>
              </nav>
              <div class="title">
                <h1>{run.runId}</h1>
                <Status state={stateOf(run)} />
                {run.pinned && (
                  <span class="tag">
                    <Icon name="pin" /> pinned
                  </span>
                )}
              </div>
            </div>
            {!readOnly && <Actions run={run} />}
          </div>
          <Headline run={run} />
          <Tabs run={run} params={params} />
        </>
      )}
    </Loaded>
  );
}
