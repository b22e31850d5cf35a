// The keyboard's shortcuts.

import { go } from "./route.js";

export const VIEWS = [
  { view: "", title: "Overview", key: "o" },
  { view: "runs", title: "Runs", key: "r" },
  { view: "queues", title: "Queues", key: "q" },
  { view: "schedules", title: "Schedules", key: "s" },
];

export const SHORTCUTS = [
  ...VIEWS.map(({ title, key }) => [`g ${key}`, `Go to ${title}`]),
  ["/", "Search the runs"],
  ["j k", "Next or previous row"],
  ["Enter", "Open the row"],
  ["Esc", "Close a dialog, or leave a field"],
  ["?", "Show this list"],
] as [keys: string, meaning: string][];

function moveAmongRows(step: 1 | -1): void {
  const rows = [...document.querySelectorAll<HTMLElement>("main [data-row]")];
  const at = rows.indexOf(document.activeElement as HTMLElement);
  rows[at < 0 ? 0 : at + step]?.focus();
}

function focusSearch(): void {
  const focus = () => document.querySelector<HTMLElement>("#search")?.focus();
  if (!document.querySelector("#search")) go("#/runs");
  // The list is drawn in a microtask.
  queueMicrotask(focus);
}

export function listenToKeys(showHelp: () => void): void {
  const actions: Record<string, () => void> = {
    "/": focusSearch,
    "?": showHelp,
    j: () => moveAmongRows(1),
    k: () => moveAmongRows(-1),
  };
  let previous = "";
  document.addEventListener("keydown", (event) => {
    const { key, ctrlKey, metaKey, altKey } = event;
    if (ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return;
    const field = (event.target as HTMLElement).closest<HTMLElement>("input, select, textarea");
    if (field) return key === "Escape" ? field.blur() : undefined;
    const target = previous === "g" && VIEWS.find((each) => each.key === key);
    previous = key;
    const action = target ? () => go(`#/${target.view}`) : actions[key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
