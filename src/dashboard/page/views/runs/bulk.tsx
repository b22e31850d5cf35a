// Retrying or cancelling all that a filter selects. Only the runs that were counted for the question are touched.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count, plural } from "../../../../admin/format.js";
import { change, type Read, read } from "../../client.js";
import type { Reading } from "../../live.js";
import { Dialog } from "../../parts/dialog.js";
import { Loaded } from "../../parts/states.js";
import { type Params, runHref } from "../../route.js";

const BATCH_RUNS = 50;
const LISTED_RUNS = 8;

const WORDS = {
  retry: {
    verb: "Retry",
    done: "Queued",
    effect: "Each goes back into the queue with its checkpoints and all its attempts.",
    others:
      "Completed, running and waiting runs are never retried. Cancelled, expired and queued ones are only if the filter names that status.",
  },
  cancel: {
    verb: "Cancel",
    done: "Cancelled",
    effect: "Queued and waiting runs end at once, and running ones are asked to stop.",
    others: "They have already ended.",
  },
};

interface Progress {
  readonly sent: number;
  /** How many are running, and have been asked to stop. */
  readonly asked: number;
  readonly left: readonly { runId: string; detail: string }[];
}

function describe(done: string, { sent, asked, left }: Progress): string {
  const parts = [
    `${done} ${plural(sent - asked - left.length, "run")}`,
    asked > 0 && `asked ${count(asked)} to stop`,
    left.length > 0 && `left ${count(left.length)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

export function BulkDialog({ action, filter }: { action: "retry" | "cancel"; filter: Params }) {
  const { verb, done, effect, others } = WORDS[action];
  const params = { ...filter, action };
  const [targets, setTargets] = useState<Reading<Read<"targets">>>({});
  const [progress, setProgress] = useState<Progress>({ sent: 0, asked: 0, left: [] });
  const closed = useRef(new AbortController()).current;
  useLayoutEffect(() => {
    read("targets", params, closed.signal).then(
      (data) => setTargets({ data }),
      (error) => setTargets({ error }),
    );
    return () => closed.abort();
  }, []);
  const ids = targets.data?.ids ?? [];

  async function run(form: FormData): Promise<string | undefined> {
    let now = progress;
    while (now.sent < ids.length && !closed.signal.aborted) {
      const batch = ids.slice(now.sent, now.sent + BATCH_RUNS);
      const { asked, left } = await change("applyToAll", params, {
        ids: batch,
        reason: form.get("reason") ?? undefined,
      });
      now = { sent: now.sent + batch.length, asked: now.asked + asked, left: [...now.left, ...left] };
      setProgress(now);
    }
    return now.left.length === 0 || closed.signal.aborted ? describe(done, now) : undefined;
  }

  const isDone = progress.sent === ids.length;
  const confirm = isDone
    ? undefined
    : { label: `${verb} ${plural(ids.length, "run")}`, destroys: action === "cancel", run };
  const title = !targets.data
    ? "Counting the runs…"
    : ids.length > 0
      ? `${verb} ${plural(ids.length, "run")}?`
      : `Nothing to ${action}`;
  return (
    <Dialog title={title} confirm={confirm}>
      <Loaded reading={targets}>
        {(data) => (
          <>
            {ids.length > 0 && <p>{effect}</p>}
            {data.followers > 0 && (
              <p>
                <strong>Up to {plural(data.followers, "more run")} below them</strong> will end too, since a flow takes
                its children along.
              </p>
            )}
            {data.others > 0 && (
              <p class="faint">
                The filter also selects {plural(data.others, "run")} that this leaves alone. {others}
              </p>
            )}
            {action === "cancel" && !isDone && (
              <label>
                Reason <input name="reason" placeholder="optional" />
              </label>
            )}
          </>
        )}
      </Loaded>
      {progress.sent > 0 && !isDone && <progress max={ids.length} value={progress.sent} />}
      {progress.left.length > 0 && (
        <div class="problem" role="alert">
          {describe(done, progress)}:
          {progress.left.slice(0, LISTED_RUNS).map(({ runId, detail }) => (
            <p key={runId}>
              <a href={runHref(runId)}>{runId}</a>: {detail}
            </p>
          ))}
        </div>
      )}
    </Dialog>
  );
}
