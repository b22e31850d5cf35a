// How a status looks. Each has a shape as well as a colour.

import { Icon, type IconName } from "./icon.js";

export type Tone = "good" | "bad" | "busy" | "queue" | "wait" | "idle";

const LOOKS = new Map<string | undefined, [Tone, IconName]>([
  ["running", ["busy", "spinner"]],
  ["completed", ["good", "check"]],
  ["done", ["good", "check"]],
  ["failed", ["bad", "cross"]],
  ["crashed", ["bad", "cross"]],
  ["expired", ["bad", "clock"]],
  ["stuck", ["bad", "warning"]],
  ["queued", ["queue", "clock"]],
  ["paused", ["queue", "pause"]],
  ["waiting", ["wait", "hourglass"]],
  ["blocked", ["wait", "hourglass"]],
  ["cancelled", ["idle", "ban"]],
]);

/** For the status of a run or of a phase, which may be any text. */
export const lookOf = (state: string | undefined): [Tone, IconName] => LOOKS.get(state) ?? ["idle", "ring"];

export const stateOf = (run: { status: string; substatus?: string }): string => run.substatus ?? run.status;

export function Status({ state }: { state: string }) {
  const [tone, icon] = lookOf(state);
  return (
    <span class={`status ${tone}`}>
      <Icon name={icon} />
      {state}
    </span>
  );
}

export function StatusIcon({ state }: { state: string | undefined }) {
  const [tone, icon] = lookOf(state);
  return (
    <span class={`mark ${tone}`} role="img" aria-label={state ?? "no status"} title={state}>
      <Icon name={icon} />
    </span>
  );
}
