// The buttons that change one run, and their questions.

import { useState } from "preact/hooks";
import { count, plural } from "../../../../admin/format.js";
import type { RunDetails } from "../../../api/run.js";
import { change } from "../../client.js";
import { useRead } from "../../live.js";
import { Button } from "../../parts/controls.js";
import { Dialog, showDialog } from "../../parts/dialog.js";
import { act, unlessRefused } from "../../parts/toast.js";
import { go } from "../../route.js";

interface Props {
  run: RunDetails;
}

function SendDialog({ run }: Props) {
  const { runId: id, messages, status } = run;
  async function send(form: FormData): Promise<string> {
    await change("send", { id }, Object.fromEntries(form));
    return `Sent “${form.get("name")}”`;
  }
  return (
    <Dialog title={`Send a message to ${id}`} confirm={{ label: "Send", run: send }}>
      <label>
        Name <input name="name" required list="awaited" defaultValue={messages[0]} />
      </label>
      <datalist id="awaited">
        {messages.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      <label>
        Payload, as JSON <textarea name="payload" rows={5} placeholder='{ "ok": true }' spellcheck={false} />
      </label>
      <p class="faint">An empty payload is null. {status === "failed" && "The run gets it only if it is retried."}</p>
    </Dialog>
  );
}

function CancelDialog({ run }: Props) {
  const { runId: id, attempt, owner } = run;
  const below = useRead("descendants", { id }, "once");
  const { unfinished = 0, hasMore } = below.data ?? {};
  const [isForced, setForced] = useState(false);
  const [withTree, setTree] = useState(true);
  const tree = withTree && unfinished > 0;
  const isOnlyAsked = attempt === undefined && !owner?.alive && !tree;
  const runs = plural(tree ? unfinished + 1 : 1, "run") + (tree && hasMore ? " or more" : "");

  async function cancel(form: FormData): Promise<string> {
    const { cancelled, requested } = await change(
      "cancel",
      { id },
      { reason: form.get("reason"), tree, force: isForced },
    );
    const reports = [
      cancelled.length > 0 && `Cancelled ${plural(cancelled.length, "run")}.`,
      requested.length > 0 && `Asked ${plural(requested.length, "run")} to stop.`,
    ];
    return reports.filter(Boolean).join(" ") || "It had already ended";
  }
  const isCounted = below.data !== undefined || below.error !== undefined;
  return (
    <Dialog
      title={`Cancel ${id}?`}
      confirm={isCounted ? { label: `Cancel ${runs}`, destroys: true, run: cancel } : undefined}
    >
      <p>
        {owner?.alive
          ? "Its owner is asked to stop."
          : isOnlyAsked && !isForced
            ? "It is not in the queue, so this only leaves a request for its program."
            : "It ends at once, and keeps its checkpoints."}
      </p>
      <label>
        Reason <input name="reason" placeholder="optional" />
      </label>
      {unfinished > 0 && (
        <label class="check">
          <input type="checkbox" checked={withTree} onChange={() => setTree(!withTree)} />
          Also the {count(unfinished)} unfinished below it
        </label>
      )}
      {unfinished > 0 && !withTree && <p class="faint">Children that a flow waits for end with it in any case.</p>}
      {isOnlyAsked && (
        <label class="check">
          <input type="checkbox" checked={isForced} onChange={() => setForced(!isForced)} />
          End it now: no program is at work on it
        </label>
      )}
    </Dialog>
  );
}

function DeleteDialog({ run }: Props) {
  const { runId: id } = run;
  const [wasRefused, setRefused] = useState(false);
  async function remove(form: FormData): Promise<string> {
    const { refusal } = await change("remove", { id }, { force: form.has("force") });
    setRefused(refusal !== undefined);
    if (refusal !== undefined) throw new Error(`it was not deleted: ${refusal}`);
    go("#/runs");
    return `Deleted ${id}`;
  }
  return (
    <Dialog title={`Delete ${id}?`} confirm={{ label: "Delete 1 run", destroys: true, run: remove }}>
      <p>This removes the run with its outputs, events and workspaces, and cannot be undone.</p>
      {wasRefused && (
        <label class="check">
          <input type="checkbox" name="force" />
          Even if it is pinned, has no living owner, or has uncommitted work
        </label>
      )}
    </Dialog>
  );
}

export function Actions({ run }: Props) {
  const { runId: id, status, substatus, runAt = 0, pinned, messages } = run;
  const isDelayed = substatus === "queued" && runAt > Date.now();
  const hasStopped = status === "failed" || (!substatus && (status === "paused" || status === "blocked"));
  const needsRetry = status === "failed" && substatus !== "cancelled" && run.queue !== undefined;
  const ask = (Question: typeof SendDialog) => () => showDialog(<Question run={run} />);
  const queue = () => unlessRefused(change("retry", { id }), `Queued ${id} for the next free worker`);
  const question = (
    <Dialog title={`Put ${id} into the queue?`} confirm={{ label: "Queue 1 run", run: queue }}>
      <p>
        It has never been in the queue. It goes on from there only if a worker takes runs of “{run.flowName}”. A run of
        taskflow or LangGraph is resumed by its own program instead.
      </p>
    </Dialog>
  );
  const retry = () => (run.attempt === undefined ? showDialog(question) : act(queue));
  const pin = () =>
    act(() =>
      unlessRefused(
        change("pin", { id }, { pinned: !pinned }),
        pinned ? "Unpinned" : "Pinned, so no policy removes it",
      ),
    );
  return (
    <div class="actions">
      {(hasStopped || isDelayed) && (
        <Button icon="retry" label={isDelayed ? "Run now" : "Retry"} isPrimary={needsRetry} onClick={retry} />
      )}
      {status !== "completed" && (
        <Button icon="send" label="Send a message…" isPrimary={messages.length > 0} onClick={ask(SendDialog)} />
      )}
      {status !== "completed" && status !== "failed" && (
        <Button icon="ban" label="Cancel…" onClick={ask(CancelDialog)} />
      )}
      <Button icon="pin" label={pinned ? "Unpin" : "Pin"} onClick={pin} />
      <Button icon="trash" label="Delete…" onClick={ask(DeleteDialog)} />
    </div>
  );
}
