// The controls that choose runs. They only change the address.

import { useLayoutEffect, useState } from "preact/hooks";
import { timestamp } from "../../../../admin/format.js";
import { PERIODS } from "../../../periods.js";
import { read } from "../../client.js";
import { Choices, Select } from "../../parts/controls.js";
import { Icon } from "../../parts/icon.js";
import { sentence } from "../../parts/states.js";
import { go, hrefWith, type Params } from "../../route.js";

const STATES = ["running", "queued", "waiting", "stuck", "failed", "completed"];
const RARE_STATES = ["cancelled", "crashed", "expired", "paused", "blocked"];
const UPDATED_WITHIN = [
  ["", "Any time"] as const,
  ...PERIODS.map(({ title, lengthMs }) => [lengthMs, sentence(title)] as const),
];
const TYPING_MS = 350;

const filtered = (changes: Params): string => hrefWith({ ...changes, page: undefined });

function Search({ text }: { text: string }) {
  const [typed, setTyped] = useState(text);
  const apply = (): void => go(filtered({ q: typed.trim() || undefined }), { replace: text !== "" });
  useLayoutEffect(() => setTyped((old) => (old.trim() === text ? old : text)), [text]);
  useLayoutEffect(() => {
    const timer = typed.trim() === text ? undefined : setTimeout(apply, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed, text]);
  return (
    <label class="search">
      <Icon name="search" />
      <input
        id="search"
        type="search"
        aria-label="Search"
        placeholder="Search ids, inputs, results and errors"
        value={typed}
        onInput={(event) => setTyped(event.currentTarget.value)}
      />
      <kbd>/</kbd>
    </label>
  );
}

/** Keeps what is being typed while the list behind it is redrawn. */
function FlowField({ flow }: { flow: string }) {
  const [names, setNames] = useState<string[]>([]);
  const suggest = (): void => void read("flowNames", {}).then(setNames, () => undefined);
  const choose = (name: string): void => (name === flow ? undefined : go(filtered({ flow: name || undefined })));
  return (
    <>
      <input
        key={flow}
        aria-label="Flow"
        placeholder="Any flow"
        list="flows"
        defaultValue={flow}
        onFocus={suggest}
        onChange={(event) => choose(event.currentTarget.value)}
      />
      <datalist id="flows">
        {names.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </>
  );
}

/** The filters that have no control of their own, each with the address that lacks it. */
function chipsOf(params: URLSearchParams): [text: string, without: string][] {
  const labels = params.getAll("label");
  const describe: Record<string, (value: string) => string> = {
    parent: (id) => `children of ${id}`,
    group: (name) => `group ${name}`,
    since: (time) => `since ${timestamp(Number(time))}`,
    until: (time) => `before ${timestamp(Number(time))}`,
  };
  return [
    ...labels.map((label): [string, string] => [label, filtered({ label: labels.filter((each) => each !== label) })]),
    ...Object.entries(describe).flatMap(([name, words]) =>
      params.getAll(name).map((value): [string, string] => [words(value), filtered({ [name]: undefined })]),
    ),
  ];
}

export function Filters({ params }: { params: URLSearchParams }) {
  const status = params.get("status") ?? "";
  const states = ["", ...STATES].map((state) => ({
    title: sentence(state || "all"),
    href: filtered({ status: state || undefined }),
    isOn: status === state,
  }));
  function addLabel(field: HTMLInputElement): void {
    if (field.value) go(filtered({ label: [...new Set([...params.getAll("label"), field.value])] }));
    field.value = "";
  }
  return (
    <search class="filters">
      <div>
        <Search text={params.get("q") ?? ""} />
        <FlowField flow={params.get("flow") ?? ""} />
        <input aria-label="Label" placeholder="Label: key=value" onChange={(event) => addLabel(event.currentTarget)} />
        <Select
          label="Updated"
          value={params.get("within") ?? ""}
          options={UPDATED_WITHIN}
          onChoose={(within) => go(filtered({ within, since: undefined, until: undefined }))}
        />
      </div>
      <div>
        <Choices label="Status" items={states} />
        <Select
          label="Other status"
          value={RARE_STATES.includes(status) ? status : ""}
          options={[["", "Other…"], ...RARE_STATES.map((state) => [state, sentence(state)] as const)]}
          onChoose={(status) => go(filtered({ status }))}
        />
        <label class="check">
          <input
            type="checkbox"
            checked={params.has("roots")}
            onChange={(event) => go(filtered({ roots: event.currentTarget.checked || undefined }))}
          />
          Hide children
        </label>
        {chipsOf(params).map(([text, without]) => (
          <a key={text} class="tag chip" href={without} aria-label={`Remove the filter ${text}`}>
            {text} <Icon name="close" />
          </a>
        ))}
      </div>
    </search>
  );
}
