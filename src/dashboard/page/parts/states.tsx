// What stands in for content: while it loads, when there is none, and when it cannot be read.

import type { ComponentChildren } from "preact";
import { type Reading, refresh } from "../live.js";
import { Icon, type IconName } from "./icon.js";

/** The store's messages start in lower case, to follow a colon. */
export const sentence = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export function Empty({
  icon = "inbox",
  title,
  children,
}: {
  icon?: IconName;
  title: string;
  children?: ComponentChildren;
}) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <h2>{title}</h2>
      {children && <div>{children}</div>}
    </div>
  );
}

export function Loaded<T>({ reading, children }: { reading: Reading<T>; children: (data: T) => ComponentChildren }) {
  const { data, error, isStale } = reading;
  if (error) {
    return (
      <div role="alert">
        <Empty icon="warning" title="This could not be read">
          <p>{sentence(error.message)}</p>
          <button type="button" onClick={refresh}>
            Try again
          </button>
        </Empty>
      </div>
    );
  }
  if (data === undefined) {
    return (
      <div class="loading" role="status" aria-label="Loading">
        <i />
        <i />
        <i />
      </div>
    );
  }
  return (
    <div class="loaded" aria-busy={isStale}>
      {children(data)}
    </div>
  );
}
