// A run's own data, laid out for reading. A text keeps its lines, as a prompt or an answer needs.

import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import type { Preview } from "../../api/preview.js";
import { piecesOf } from "../ansi.js";

/** A list or an object that is this short as JSON is shown on one line. */
const MAX_INLINE_CHARS = 60;

function Tree({ value, isTop = false }: { value: unknown; isTop?: boolean }) {
  if (typeof value === "string" && value !== "") return <span class="text">{value}</span>;
  const json = JSON.stringify(value) ?? "null";
  const fields = typeof value === "object" && value !== null ? Object.entries(value) : [];
  if (fields.length === 0 || (!isTop && json.length <= MAX_INLINE_CHARS)) return <code class="literal">{json}</code>;
  return (
    <dl class="tree">
      {fields.map(([name, field]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>
            <Tree value={field} />
          </dd>
        </div>
      ))}
    </dl>
  );
}

export function Value({ of }: { of: Preview }) {
  return (
    <div class="value">
      <Tree value={of.value} isTop />
      {of.isCut && <p class="note">This is only the start. The command prints all of it.</p>}
    </div>
  );
}

export const ErrorText = ({ text }: { text: string | undefined }) =>
  text ? (
    <pre>
      <Coloured text={text} />
    </pre>
  ) : null;

export function FailedAttempts({ items }: { items: { heading: ComponentChildren; error?: string }[] }) {
  return (
    <ul class="attempts">
      {items.map(({ heading, error }, slot) => (
        <li key={slot}>
          <small>{heading}</small>
          <ErrorText text={error} />
        </li>
      ))}
    </ul>
  );
}

/** Text from a terminal, with its colours. */
export function Coloured({ text }: { text: string }) {
  return useMemo(
    () => (
      <>
        {piecesOf(text).map(({ text, look }, slot) => (
          <span key={slot} style={{ ...look }}>
            {text}
          </span>
        ))}
      </>
    ),
    [text],
  );
}
