// What comes first on a run's page: why it failed, or what it waits for.

import type { ComponentChildren } from "preact";
import type { RunDetails } from "../../../api/run.js";
import { Icon } from "../../parts/icon.js";
import { RunLinks } from "../../parts/links.js";
import { awaitedBy, causeOf, HOLDS } from "../../parts/run-table.js";
import { lookOf, stateOf } from "../../parts/status.js";
import { When } from "../../parts/time.js";
import { ErrorText, Value } from "../../parts/value.js";
import { href } from "../../route.js";

function Notice({ state, title, children }: { state: string; title: ComponentChildren; children?: ComponentChildren }) {
  const [tone, icon] = lookOf(state);
  return (
    <section class={`notice ${tone}`} aria-label="Why">
      <Icon name={icon} />
      <div>
        <h2>{title}</h2>
        {children}
      </div>
    </section>
  );
}

function Failure({ run }: { run: RunDetails }) {
  const { substatus, failedStep, failedChild, error, stack } = run;
  const titles: Record<string, string> = {
    cancelled: "It was cancelled",
    crashed: "Its worker died",
    expired: "It passed its deadline",
  };
  const title = titles[substatus ?? ""] ?? (failedStep ? `It failed in “${failedStep}”` : "It failed");
  return (
    <Notice state={stateOf(run)} title={title}>
      {error ? <ErrorText text={causeOf(error)} /> : <p>It recorded no error.</p>}
      {failedChild && (
        <p>
          See that child: <RunLinks ids={[failedChild]} />
        </p>
      )}
      {stack && (
        <details>
          <summary>Stack trace</summary>
          <ErrorText text={stack} />
        </details>
      )}
    </Notice>
  );
}

/** The title and the detail for a run that is queued or waiting. */
function explain(run: RunDetails): [ComponentChildren, ComponentChildren] {
  const { runAt, flowName, group, heldBack, messages, timer } = run;
  if (heldBack) {
    const { reason, heldBy, until } = heldBack;
    const limits = reason !== "exclusive" && <a href={href("queues", { q: group })}>See the group “{group}”</a>;
    return [
      `It cannot start: ${HOLDS[reason]}`,
      <>
        {heldBy && heldBy.length > 0 && (
          <>
            In its way: <RunLinks ids={heldBy} />.{" "}
          </>
        )}
        {until !== undefined && (
          <>
            The next start is allowed <When time={until} />.{" "}
          </>
        )}
        {limits}
      </>,
    ];
  }
  const due = runAt !== undefined && <When time={runAt} />;
  if (runAt !== undefined && runAt <= Date.now())
    return [
      "It waits for a worker",
      <>
        It became due {due}. Is a worker for “{flowName}” running, with a free slot?
      </>,
    ];
  const awaited = awaitedBy(run);
  if (!awaited && timer)
    return [
      <>
        It {timer.isSleep ? "wakes from" : "tries"} “{timer.name}” {!timer.isSleep && "again"} {due}
      </>,
      undefined,
    ];
  if (!awaited) return [<>It goes on {due}</>, undefined];
  return [
    `It waits for ${messages.length > 0 ? "the message " : ""}${awaited}`,
    due && <>Otherwise it goes on {due}.</>,
  ];
}

function InQueue({ run }: { run: RunDetails }) {
  const { stuck, attempt = 1, errors } = run;
  const lastError = attempt > 1 ? errors.at(-1) : undefined;
  const [title, detail] = explain(run);
  return (
    <Notice state={stuck ? "stuck" : stateOf(run)} title={title}>
      {detail && <p>{detail}</p>}
      <ErrorText text={run.timer?.error} />
      {lastError && <ErrorText text={`Attempt ${lastError.attempt}: ${lastError.message}`} />}
    </Notice>
  );
}

export function Headline({ run }: { run: RunDetails }) {
  const { status, substatus, stuck, cancelRequest, interrupts, attempt } = run;
  if (status === "failed") return <Failure run={run} />;
  if (status === "completed") return null;
  if (cancelRequest && !stuck) {
    return (
      <Notice
        state="cancelled"
        title={status === "running" ? "It has been asked to stop" : "It will be cancelled when it is resumed"}
      >
        <ErrorText text={cancelRequest.reason} />
      </Notice>
    );
  }
  if (substatus) return <InQueue run={run} />;
  if (stuck) {
    const command = stuck === "owner dead" || attempt !== undefined ? "runstore recover" : "runstore recover --unowned";
    return (
      <Notice state="stuck" title={stuck === "owner dead" ? "Its owner is gone" : "No process has claimed it"}>
        <p>
          {attempt !== undefined && "The next free worker takes it over. "}
          {attempt === undefined &&
            stuck === "no owner" &&
            "A program that saves without a claim may still be at work on it. "}
          <code>{command}</code> ends this attempt and keeps its checkpoints.
        </p>
      </Notice>
    );
  }
  if (status === "running") return null;
  return (
    <Notice
      state={status}
      title={interrupts ? "It waits for an answer" : `It is ${status} until its program resumes it`}
    >
      <ErrorText text={run.error} />
      {interrupts && <Value of={interrupts} />}
    </Notice>
  );
}
