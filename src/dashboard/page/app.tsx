// The frame around every view.

import { useLayoutEffect, useState } from "preact/hooks";
import type { Read } from "./client.js";
import { SHORTCUTS, VIEWS } from "./keys.js";
import { connection, isFrozen, refresh, useRead } from "./live.js";
import { FactList } from "./parts/card.js";
import { Choices } from "./parts/controls.js";
import { Dialog, Dialogs, showDialog } from "./parts/dialog.js";
import { Icon } from "./parts/icon.js";
import { Empty, Loaded } from "./parts/states.js";
import { Toasts } from "./parts/toast.js";
import { type Route, route } from "./route.js";
import { useShared } from "./shared-state.js";
import { Overview } from "./views/overview.js";
import { Queues } from "./views/queues.js";
import { RunView } from "./views/run/run.js";
import { Runs } from "./views/runs/runs.js";
import { Schedules } from "./views/schedules.js";

const THEME_KEY = "runstore.theme";

export function showShortcuts(): void {
  const keysOf = (keys: string) => keys.split(" ").map((key) => <kbd key={key}>{key}</kbd>);
  showDialog(
    <Dialog title="Keyboard shortcuts">
      <FactList facts={SHORTCUTS.map(([keys, meaning]) => [keysOf(keys), meaning])} />
    </Dialog>,
  );
}

/** The page follows the system until this is used. */
function ThemeSwitch() {
  const [theme, setTheme] = useState(localStorage.getItem(THEME_KEY));
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = theme ?? "";
  }, [theme]);
  function flip(): void {
    const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem(THEME_KEY, isDark ? "light" : "dark");
    setTheme(localStorage.getItem(THEME_KEY));
  }
  return (
    <button type="button" class="quiet" onClick={flip} aria-label="Switch between light and dark" title="Light or dark">
      <Icon name="theme" />
    </button>
  );
}

function LiveSwitch() {
  const [state, frozen] = [useShared(connection), useShared(isFrozen)];
  const isOffline = state === "lost" || state === "refused";
  const [tone, text] = isOffline ? ["bad", "Offline"] : frozen ? ["idle", "Frozen"] : ["good", "Live"];
  function flip(): void {
    isFrozen.set(!frozen);
    if (frozen) refresh();
  }
  return (
    <button type="button" class="quiet" onClick={flip} aria-pressed={frozen} title="Stop or resume the updates">
      <span class={`dot ${tone}`} />
      {text}
    </button>
  );
}

function View({ at, about }: { at: Route; about: Read<"about"> }) {
  const { view, runId, params } = at;
  const { readOnly } = about;
  if (view === "") return <Overview about={about} params={params} />;
  if (view === "runs" && runId) return <RunView key={runId} id={runId} params={params} readOnly={readOnly} />;
  if (view === "runs") return <Runs params={params} readOnly={readOnly} />;
  if (view === "queues") return <Queues params={params} readOnly={readOnly} />;
  if (view === "schedules") return <Schedules params={params} readOnly={readOnly} />;
  return (
    <Empty title="There is no such page">
      <a href="#/">Go to the overview</a>
    </Empty>
  );
}

export function App() {
  const at = useShared(route);
  const state = useShared(connection);
  const about = useRead("about");
  const { name, readOnly } = about.data ?? {};
  const views = VIEWS.map(({ view, title }) => ({ title, href: `#/${view}`, isOn: view === at.view }));
  useLayoutEffect(() => {
    document.title = `${at.runId ?? VIEWS.find(({ view }) => view === at.view)?.title ?? "Not found"} · runstore`;
    scrollTo(0, 0);
  }, [at.view, at.runId]);

  return (
    <>
      <header class="top">
        <a class="brand" href="#/">
          <Icon name="logo" />
          runstore
        </a>
        <Choices label="Views" look="views" items={views} />
        <span class="store" title={name}>
          <bdi>{name}</bdi>
        </span>
        {readOnly && <span class="tag">read-only</span>}
        <LiveSwitch />
        <ThemeSwitch />
        <button
          type="button"
          class="quiet wide-only"
          onClick={showShortcuts}
          aria-label="Keyboard shortcuts"
          title="Keyboard shortcuts"
        >
          <Icon name="keyboard" />
        </button>
      </header>
      {state === "lost" && (
        <p class="offline" role="alert">
          <strong>Disconnected.</strong> This is what was last known. The page reconnects when the server is back.
        </p>
      )}
      <main>
        {state === "refused" || about.error?.status === 401 ? (
          <Empty icon="lock" title="This page is not signed in">
            Open the whole address that <code>runstore ui</code> printed. It ends in a token, which is new at each
            start. If the dashboard is part of a site, sign in there and reload.
          </Empty>
        ) : (
          <Loaded reading={about}>{(data) => <View at={at} about={data} />}</Loaded>
        )}
      </main>
      <Dialogs />
      <Toasts />
    </>
  );
}
