// Short reports of what an action did.

import { refresh } from "../live.js";
import { Shared, useShared } from "../shared-state.js";
import { Icon } from "./icon.js";
import { sentence } from "./states.js";

const SHOWN_MS = { good: 4000, bad: 10_000 };

const latest = new Shared<{ text: string; tone: "good" | "bad" } | undefined>(undefined);

export function toast(text: string, tone: "good" | "bad" = "good"): void {
  const shown = { text, tone };
  latest.set(shown);
  setTimeout(() => latest.value === shown && latest.set(undefined), SHOWN_MS[tone]);
}

/** Runs an action that asks no question, and reports what it returns or throws. */
export async function act(action: () => Promise<string | undefined>): Promise<void> {
  try {
    const report = await action();
    if (report) toast(report);
  } catch (error) {
    toast(sentence((error as Error).message), "bad");
  }
  refresh();
}

/** Returns the report, or throws why nothing happened. */
export async function unlessRefused(answer: Promise<{ refusal?: string }>, report: string): Promise<string> {
  const { refusal } = await answer;
  if (refusal !== undefined) throw new Error(`it had no effect: ${refusal}`);
  return report;
}

export function Toasts() {
  const shown = useShared(latest);
  return (
    <div class="toasts" role="status">
      {shown && (
        <p class={shown.tone}>
          <Icon name={shown.tone === "good" ? "check" : "warning"} />
          {shown.text}
        </p>
      )}
    </div>
  );
}
