// Buttons, fields and links that several views have.

import type { ComponentChildren } from "preact";
import { download } from "../client.js";
import type { Params } from "../route.js";
import { Icon, type IconName } from "./icon.js";
import { act } from "./toast.js";

export function Button(props: { icon: IconName; label: string; isPrimary?: boolean; onClick(): void }) {
  return (
    <button type="button" class={props.isPrimary ? "primary" : undefined} onClick={props.onClick}>
      <Icon name={props.icon} /> {props.label}
    </button>
  );
}

export function Download({ api, params, as }: { api: Parameters<typeof download>[0]; params: Params; as: string }) {
  const save = () => act(() => download(api, params, as).then(() => undefined));
  return <Button icon="download" label="Download" onClick={save} />;
}

type Option = readonly [value: string | number, title: string];

/** Choosing the empty value gives undefined. */
export function Select(props: { label: string; value?: string; options: Option[]; onChoose(value?: string): void }) {
  const { label, value = "", options, onChoose } = props;
  return (
    <select aria-label={label} value={value} onChange={(event) => onChoose(event.currentTarget.value || undefined)}>
      {options.map(([each, title]) => (
        <option key={each} value={each}>
          {title}
        </option>
      ))}
    </select>
  );
}

interface ChoicesProps {
  label: string;
  /** `choices` are filters within a page. The others lead to pages. */
  look?: "choices" | "tabs" | "views";
  items: { title: ComponentChildren; href: string; isOn: boolean }[];
}

/** Links of which one is the present choice. */
export function Choices({ label, look = "choices", items }: ChoicesProps) {
  const current = look === "choices" ? "true" : "page";
  return (
    <nav class={look} aria-label={label}>
      {items.map(({ title, href, isOn }) => (
        <a key={href} href={href} aria-current={isOn ? current : undefined}>
          {title}
        </a>
      ))}
    </nav>
  );
}
