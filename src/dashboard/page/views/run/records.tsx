// A run's events, messages, workspaces and JSON.

import { count } from "../../../../admin/format.js";
import { useRead } from "../../live.js";
import { Card } from "../../parts/card.js";
import { Download } from "../../parts/controls.js";
import { Icon } from "../../parts/icon.js";
import { PageLink } from "../../parts/paging.js";
import { Empty, Loaded } from "../../parts/states.js";
import { When } from "../../parts/time.js";
import { Value } from "../../parts/value.js";

export function Events({ id, params }: { id: string; params: URLSearchParams }) {
  const before = params.get("before") ?? undefined;
  return (
    <Loaded reading={useRead("events", { id, cursor: before })}>
      {({ items, cursor }) =>
        items.length === 0 && !before ? (
          <Empty title="No events">
            What the run records with <code>appendEvents</code> appears here.
          </Empty>
        ) : (
          <Card title="Events, newest first">
            <ol class="records events">
              {items.map((event) => (
                <li key={event.cursor}>
                  <Value of={event} />
                </li>
              ))}
            </ol>
            {(before || cursor) && (
              <nav class="pager" aria-label="Pages of events">
                <span />
                <PageLink title="Newest" to={Boolean(before) && { before: undefined }} />
                <PageLink title="Older" to={Boolean(cursor) && { before: cursor }} />
              </nav>
            )}
          </Card>
        )
      }
    </Loaded>
  );
}

export function Messages({ id }: { id: string }) {
  return (
    <Loaded reading={useRead("messages", { id })}>
      {({ items, total }) =>
        total === 0 ? (
          <Empty title="No unread messages">A message stays here until the run has taken it.</Empty>
        ) : (
          <Card title="Unread messages">
            <ol class="records">
              {items.map(({ name, sentAt, payload }, slot) => (
                <li key={slot}>
                  <p>
                    <strong>{name}</strong> <When time={sentAt} />
                  </p>
                  <Value of={payload} />
                </li>
              ))}
            </ol>
            {total > items.length && <p class="note">These are the oldest of {count(total)}.</p>}
          </Card>
        )
      }
    </Loaded>
  );
}

export function Workspaces({ id }: { id: string }) {
  // Reading them asks git about each.
  return (
    <Loaded reading={useRead("workspaces", { id }, "once")}>
      {(workspaces) =>
        workspaces.length === 0 ? (
          <Empty title="No workspaces">
            The folders and git worktrees that the run makes with <code>workspaceDir</code> appear here.
          </Empty>
        ) : (
          <Card title="Workspaces">
            <ul class="records">
              {workspaces.map(({ name, path, unsavedWork }) => (
                <li key={name}>
                  <p>
                    <strong>{name}</strong>{" "}
                    {unsavedWork && (
                      <span class="status queue">
                        <Icon name="warning" /> {unsavedWork}
                      </span>
                    )}
                  </p>
                  <div class="value">
                    <code>{path}</code>
                  </div>
                </li>
              ))}
            </ul>
          </Card>
        )
      }
    </Loaded>
  );
}

export function RawJson({ id }: { id: string }) {
  return (
    <Card title="JSON" tools={<Download api="downloadRun" params={{ id }} as={`${id}.json`} />}>
      <Loaded reading={useRead("rawJson", { id })}>
        {({ text, isCut }) => (
          <>
            {isCut && <p class="note">This is only the start. The download has all of it.</p>}
            <pre class="terminal">{text}</pre>
          </>
        )}
      </Loaded>
    </Card>
  );
}
