// A run's outputs. Only one page of one is in the tab at a time, however large it is.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { size } from "../../../../admin/format.js";
import type { RunDetails } from "../../../api/run.js";
import type { Read } from "../../client.js";
import { useRead } from "../../live.js";
import { Card } from "../../parts/card.js";
import { Download } from "../../parts/controls.js";
import { PageLink } from "../../parts/paging.js";
import { Empty, Loaded } from "../../parts/states.js";
import { Coloured } from "../../parts/value.js";
import { hrefWith } from "../../route.js";

const FOLLOW_MS = 400;
/** How near to the end counts as at the end. */
const SLACK_PIXELS = 24;

interface Props {
  run: RunDetails;
  params: URLSearchParams;
}

function Page({
  page,
  isAtEnd,
  onScroll,
}: {
  page: Read<"output">;
  isAtEnd: boolean;
  onScroll(isAtEnd: boolean): void;
}) {
  const element = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => {
    if (isAtEnd) element.current?.scrollTo(0, element.current.scrollHeight);
  }, [page.text, isAtEnd]);
  if (page.text.includes("\0")) return <Empty title="This is not text">Download it to open it.</Empty>;
  return (
    <pre
      class="terminal"
      ref={element}
      onScroll={({ currentTarget: it }) => onScroll(it.scrollHeight - it.scrollTop - it.clientHeight < SLACK_PIXELS)}
    >
      <Coloured text={page.text} />
    </pre>
  );
}

function Output({ run, name, offset }: { run: RunDetails; name: string; offset: string | undefined }) {
  const { runId: id, status } = run;
  const [isScrolledUp, setScrolledUp] = useState(false);
  const isAtEnd = offset === undefined && !isScrolledUp;
  const reading = useRead("output", { id, name, offset }, isAtEnd && status === "running" ? FOLLOW_MS : "live");
  // The last page moves on as the output grows, so it is held still for someone who has scrolled up in it.
  const shown = useRef(reading);
  if (!isScrolledUp || offset !== undefined) shown.current = reading;
  const page = shown.current.data;

  const link = (title: string, to: number | undefined) => (
    <PageLink title={title} to={{ output: name, offset: to }} onClick={() => setScrolledUp(false)} />
  );
  const tools = page && (
    <div class="actions">
      {isAtEnd && status === "running" && (
        <span class="legend">
          <span class="dot busy" /> following
        </span>
      )}
      {page.size > page.pageBytes && (
        <span class="legend">
          from {size(page.offset)} of {size(page.size)}
        </span>
      )}
      {page.offset > 0 && link("Start", 0)}
      {page.offset > 0 && link("Earlier", Math.max(0, page.offset - page.pageBytes))}
      {offset !== undefined && page.nextOffset !== undefined && link("Later", page.nextOffset)}
      {!isAtEnd && link(status === "running" ? "Follow" : "End", undefined)}
      <Download api="downloadOutput" params={{ id, name }} as={name} />
    </div>
  );
  return (
    <Card title={name} tools={tools}>
      <Loaded reading={shown.current}>
        {(data) => (
          <Page
            key={offset}
            page={data}
            isAtEnd={isAtEnd}
            onScroll={(atEnd) => setScrolledUp(offset === undefined && !atEnd)}
          />
        )}
      </Loaded>
    </Card>
  );
}

export function Outputs({ run, params }: Props) {
  const reading = useRead("outputs", { id: run.runId });
  return (
    <Loaded reading={reading}>
      {(outputs) => {
        const shown = params.get("output") ?? outputs[0]?.name;
        if (shown === undefined)
          return (
            <Empty title="No outputs">
              Logs and files that the run stores with <code>appendOutput</code> or <code>writeOutput</code> appear here.
            </Empty>
          );
        return (
          <div class="with-list">
            <nav class="card files" aria-label="Outputs">
              {outputs.map(({ name, bytes }) => (
                <a
                  key={name}
                  data-row
                  href={hrefWith({ output: name, offset: undefined })}
                  aria-current={name === shown || undefined}
                >
                  <span>{name}</span> <small>{size(bytes)}</small>
                </a>
              ))}
            </nav>
            <Output key={shown} run={run} name={shown} offset={params.get("offset") ?? undefined} />
          </div>
        );
      }}
    </Loaded>
  );
}
