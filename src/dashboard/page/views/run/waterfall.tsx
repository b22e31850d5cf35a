// A run's steps and their attempts, along the time that they took.

import { useState } from "preact/hooks";
import { duration, timestamp } from "../../../../admin/format.js";
import type { Step } from "../../../api/steps.js";
import type { Read } from "../../client.js";
import { useRead } from "../../live.js";
import { Card } from "../../parts/card.js";
import { Choices } from "../../parts/controls.js";
import { FindField, Pager } from "../../parts/paging.js";
import { Empty, Loaded } from "../../parts/states.js";
import { lookOf, StatusIcon } from "../../parts/status.js";
import { When } from "../../parts/time.js";
import { FailedAttempts, Value } from "../../parts/value.js";
import { hrefWith, runHref } from "../../route.js";
import { type TimeScale, timeScale } from "../../time-scale.js";

const VIEWS = { all: "All", failed: "With errors", open: "Under way", slowest: "Slowest" };
/** Fewer steps are taken in at a glance. */
const MIN_STEPS_TO_FILTER = 16;
const TICKS = [0, 0.25, 0.5, 0.75, 1];

interface Bar {
  readonly start: number;
  readonly end: number;
  readonly tone: string;
  /** Nothing was being worked on. */
  readonly isWait?: boolean;
}

function barsOf({ start, end = start, status, kind, attempts, attemptAt }: Step): Bar[] {
  if (end === undefined) return [];
  const earlier = attempts.flatMap(({ start, end }) =>
    start === undefined || end === undefined ? [] : [{ start, end, tone: "bad" }],
  );
  if (kind === "sleep" || kind === "message") return [{ start: start ?? end, end, tone: "wait", isWait: true }];
  // A step that waits for its next attempt has no bar for that one yet.
  if (status === "waiting" && kind === "step") return earlier;
  return [...earlier, { start: attemptAt ?? start ?? end, end, tone: lookOf(status)[0] }];
}

function placed({ placeOf }: TimeScale, start: number, end: number) {
  return { left: `${placeOf(start) * 100}%`, width: `${(placeOf(end) - placeOf(start)) * 100}%` };
}

function StepDetails({ id, step }: { id: string; step: Step }) {
  const { name, status, start, until, runId, attempt, attempts } = step;
  const reading = useRead("step", { id, name });
  const failures = attempts.map(({ start = 0, end = start, error }, slot) => ({
    heading: `Attempt ${Math.max(1, attempt - attempts.length) + slot} failed after ${duration(end - start)}`,
    error,
  }));
  return (
    <div class="step-details">
      <p class="faint">
        <strong>{name}</strong> {status}
        {start !== undefined && `, started ${timestamp(start, true)}`}
        {until !== undefined && status === "waiting" && (
          <>
            , goes on <When time={until} />
          </>
        )}
        {runId && (
          <>
            , as <a href={runHref(runId)}>{runId}</a>
          </>
        )}
      </p>
      {failures.length > 0 && <FailedAttempts items={failures} />}
      <Loaded reading={reading}>{(rest) => JSON.stringify(rest.value) !== "{}" && <Value of={rest} />}</Loaded>
    </div>
  );
}

function StepRow({ id, step, scale }: { id: string; step: Step; scale: TimeScale }) {
  const [isOpen, setOpen] = useState(false);
  const { name, status, kind, start, end, attempt } = step;
  const hasLength = start !== undefined && end !== undefined;
  return (
    <li>
      <button type="button" class="step" data-row aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <span class="name">
          <StatusIcon state={status} />
          <bdi title={name}>{name}</bdi>
          {kind && kind !== "step" && <small>{step.hasTimedOut ? "timed out" : kind}</small>}
          {attempt > 1 && (
            <small class="bad" title={`attempt ${attempt}`}>
              ×{attempt}
            </small>
          )}
        </span>
        <span class="track">
          {scale.folds.map(([from, to]) => (
            <span key={from} class="fold" style={placed(scale, from, to)} />
          ))}
          {hasLength && attempt > 1 && <span class="thread" style={placed(scale, start, end)} />}
          {barsOf(step).map((bar, slot) => (
            <i key={slot} class={bar.isWait ? "wait hollow" : bar.tone} style={placed(scale, bar.start, bar.end)} />
          ))}
        </span>
        <span class="number">{hasLength && duration(end - start)}</span>
      </button>
      {isOpen && <StepDetails id={id} step={step} />}
    </li>
  );
}

function Steps({ id, data }: { id: string; data: Read<"steps"> }) {
  const { steps, first, span, runFirst, matching, pageSize } = data;
  if (steps.length === 0) return <Empty icon="search" title="No steps match" />;
  const work = steps.flatMap(barsOf).filter(({ isWait }) => !isWait);
  const scale = timeScale(
    [first, first + span],
    work.map(({ start, end }) => [start, end]),
  );
  const hasTimes = steps.some(({ start, end }) => (start ?? end) !== undefined);
  return (
    <>
      <div class="step axis" aria-hidden="true">
        <span>{scale.folds.length > 0 && "Shaded waits are drawn short"}</span>
        <span class="track">
          {hasTimes &&
            TICKS.map((place) => (
              <span key={place} style={{ left: `${place * 100}%` }}>
                {duration(scale.timeAt(place) - runFirst)}
              </span>
            ))}
        </span>
      </div>
      <ol class="steps">
        {steps.map((step) => (
          <StepRow key={step.name} id={id} step={step} scale={scale} />
        ))}
      </ol>
      <Pager matching={matching} pageSize={pageSize} />
    </>
  );
}

export function Waterfall({ id, params }: { id: string; params: URLSearchParams }) {
  const [view, name, skip] = [params.get("steps") ?? "all", params.get("step") ?? "", Number(params.get("skip") ?? 0)];
  const reading = useRead("steps", { id, view, name, skip });
  const total = reading.data?.total;
  const views = Object.entries(VIEWS).map(([key, title]) => ({
    title,
    href: hrefWith({ steps: key, skip: undefined }),
    isOn: key === view,
  }));
  const tools = (total ?? 0) >= MIN_STEPS_TO_FILTER && (
    <>
      <FindField label="Find a step" param="step" />
      <Choices label="Which steps" items={views} />
    </>
  );
  return (
    <Card title="Steps" tools={tools}>
      <Loaded reading={reading}>
        {(data) => (total === 0 ? <p class="note">This run has recorded no steps.</p> : <Steps id={id} data={data} />)}
      </Loaded>
    </Card>
  );
}
