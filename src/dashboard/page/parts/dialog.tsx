// The one dialog that may be open.

import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { refresh } from "../live.js";
import { route } from "../route.js";
import { Shared, useShared } from "../shared-state.js";
import { sentence } from "./states.js";
import { toast } from "./toast.js";

const current = new Shared<VNode | undefined>(undefined);
// A question about one view must not outlast it.
route.listen(() => current.set(undefined));

export const showDialog = (dialog: VNode): void => current.set(dialog);

export const Dialogs = () => useShared(current) ?? null;

interface Props {
  title: string;
  children: ComponentChildren;
  /** Without it, the dialog can only be closed. */
  confirm?: {
    readonly label: string;
    readonly destroys?: boolean;
    /** Returns the report. The dialog stays open if there is none, and shows what this throws. */
    run(form: FormData): Promise<string | undefined>;
  };
}

export function Dialog({ title, children, confirm }: Props) {
  const element = useRef<HTMLDialogElement>(null);
  const [error, setError] = useState<string>();
  const [isBusy, setBusy] = useState(false);
  useLayoutEffect(() => element.current?.showModal(), []);

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    if (!confirm || isBusy) return;
    setBusy(true);
    setError(undefined);
    try {
      const report = await confirm.run(new FormData(event.target as HTMLFormElement));
      if (report) {
        toast(report);
        element.current?.close();
      }
    } catch (caught) {
      setError(sentence((caught as Error).message));
    }
    setBusy(false);
    refresh();
  }

  return (
    <dialog ref={element} aria-label={title} onClose={() => current.set(undefined)}>
      <form onSubmit={submit}>
        <h2>{title}</h2>
        {children}
        {error && (
          <p class="problem" role="alert">
            {error}
          </p>
        )}
        <footer>
          <button type="button" onClick={() => element.current?.close()}>
            Close
          </button>
          {confirm && (
            <button type="submit" class={confirm.destroys ? "danger" : "primary"} disabled={isBusy}>
              {confirm.label}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}
