// The first view: what is going on now, what needs a look, and what has been done.

import { amount, count, decimalsFor, plural } from "../../../admin/format.js";
import type { Sum } from "../../api/overview.js";
import { edgesOf, PERIODS, type Period, periodFor } from "../../periods.js";
import type { Read } from "../client.js";
import { type Reading, useRead } from "../live.js";
import { Card } from "../parts/card.js";
import { Chart } from "../parts/chart.js";
import { Choices, Select } from "../parts/controls.js";
import { Icon } from "../parts/icon.js";
import { CountCell } from "../parts/links.js";
import { RunList } from "../parts/run-table.js";
import { Empty, Loaded, sentence } from "../parts/states.js";
import { lookOf } from "../parts/status.js";
import { NumberCell, numbers, Table } from "../parts/table.js";
import { go, href, hrefWith, type Params } from "../route.js";

type Data = Read<"overview">;

const LISTED_RUNS = 5;
const MAX_METRIC_COLUMNS = 3;

const NOTES = {
  running: "now",
  queued: "for a worker",
  paused: "until resumed or taken",
  waiting: "for messages or children",
  blocked: "on a person or a child",
};

const runsIn = ({ counts }: Sum, state: string): number => counts[state] ?? 0;

/** Runs outside the queue, such as taskflow's and LangGraph's, are paused or blocked and never queued or waiting. */
const unfinishedStates = (now: Sum): (keyof typeof NOTES)[] => [
  "running",
  runsIn(now, "paused") > runsIn(now, "queued") ? "paused" : "queued",
  runsIn(now, "blocked") > runsIn(now, "waiting") ? "blocked" : "waiting",
];

const metricOf = ({ metrics }: Sum, wanted: string): number | undefined =>
  metrics.find(([name]) => name === wanted)?.[1];
const metricNames = ({ metrics }: Sum): string[] => metrics.map(([name]) => name).sort();

function Tile({ state, value, note, filter }: { state: string; value: string; note: string; filter?: Params }) {
  const [tone, icon] = lookOf(state);
  return (
    <a
      class={`tile ${value === "0" || value === "…" ? "idle none" : tone}`}
      href={href("runs", { status: state, ...filter })}
    >
      <span>
        <Icon name={icon} /> {sentence(state)}
      </span>
      <strong>{value}</strong>
      <small>{note}</small>
    </a>
  );
}

function Tiles({ data, stuck, period }: { data: Data; stuck: Reading<Read<"runs">>; period: Period }) {
  const { now } = data;
  const since = data.bars[0]?.since;
  const stuckRuns = stuck.data ? `${stuck.data.rows.length}${stuck.data.cursor ? "+" : ""}` : "…";
  const cancelled = runsIn(data.period, "cancelled");
  return (
    <div class="tiles">
      {unfinishedStates(now).map((state) => (
        <Tile key={state} state={state} value={count(runsIn(now, state))} note={NOTES[state]} />
      ))}
      <Tile state="stuck" value={stuckRuns} note="overdue or without owner" />
      <Tile
        state="failed"
        value={count(runsIn(data.period, "failed"))}
        note={cancelled > 0 ? `${count(cancelled)} of them cancelled` : `in ${period.title}`}
        filter={{ since }}
      />
      <Tile
        state="completed"
        value={count(runsIn(data.period, "completed"))}
        note={`in ${period.title}`}
        filter={{ since }}
      />
    </div>
  );
}

function Charts({ data, period, chosen }: { data: Data; period: Period; chosen: string | null }) {
  const labels = new Intl.DateTimeFormat("en", period.labels);
  const barsOf = (valuesOf: (sum: Sum) => number[]) =>
    data.bars.map((bar, slot) => ({
      label: labels.format(bar.since),
      href: href("runs", { since: bar.since, until: data.bars[slot + 1]?.since }),
      values: valuesOf(bar),
    }));
  const series = [
    { name: "completed", tone: "good" },
    { name: "failed", tone: "bad" },
    { name: "cancelled", tone: "idle" },
  ] as const;
  const legend = series.map(({ name, tone }) => (
    <span key={name} class="legend">
      <span class={`dot ${tone}`} /> {name}
    </span>
  ));
  const names = metricNames(data.period);
  const metric = names.find((name) => name === chosen) ?? names.find((name) => /cost|usd|eur/i.test(name)) ?? names[0];
  const options = names.map((name) => [name, name] as const);
  const picker = (
    <Select label="Metric" value={metric} options={options} onChoose={(metric) => go(hrefWith({ metric }))} />
  );
  return (
    <div class="columns">
      <Card title="Finished runs" tools={legend}>
        <Chart
          series={series}
          format={count}
          bars={barsOf((sum) => [
            runsIn(sum, "completed"),
            runsIn(sum, "failed") - runsIn(sum, "cancelled"),
            runsIn(sum, "cancelled"),
          ])}
        />
      </Card>
      {metric !== undefined && (
        <Card title={`${amount(metricOf(data.period, metric) ?? 0)} ${metric}`} tools={names.length > 1 && picker}>
          <Chart
            series={[{ name: metric, tone: "accent" }]}
            format={amount}
            bars={barsOf((sum) => [metricOf(sum, metric) ?? 0])}
          />
        </Card>
      )}
    </div>
  );
}

function Flows({ data }: { data: Data }) {
  const since = data.bars[0]?.since;
  const metrics = metricNames(data.period)
    .slice(0, MAX_METRIC_COLUMNS)
    .map((name) => ({ name, decimals: decimalsFor(data.flows.map(({ period }) => metricOf(period, name) ?? 0)) }));
  const unfinished = unfinishedStates(data.now);
  const titles = [...[...unfinished, "failed", "completed"].map(sentence), ...metrics.map(({ name }) => name)];
  return (
    <Card title="Flows">
      <div class="scrolls">
        <Table columns={["Flow", ...numbers(...titles)]}>
          {data.flows.map(({ name: flow, now, period }) => (
            <tr key={flow}>
              <td class="name">
                <a data-row href={href("runs", { flow })}>
                  {flow || "(no name)"}
                </a>
              </td>
              {unfinished.map((status) => (
                <CountCell key={status} runs={runsIn(now, status)} filter={{ flow, status }} />
              ))}
              <CountCell runs={runsIn(period, "failed")} filter={{ flow, status: "failed", since }} />
              <CountCell runs={runsIn(period, "completed")} filter={{ flow, status: "completed", since }} />
              {metrics.map(({ name, decimals }) => {
                const sum = metricOf(period, name);
                return <NumberCell key={name}>{sum !== undefined && amount(sum, decimals)}</NumberCell>;
              })}
            </tr>
          ))}
        </Table>
      </div>
      {data.moreFlows > 0 && <p class="note">{plural(data.moreFlows, "smaller flow")} not shown</p>}
    </Card>
  );
}

function Attention({ title, reading, filter }: { title: string; reading: Reading<Read<"runs">>; filter: Params }) {
  if (!reading.error && !reading.data?.rows.length) return null;
  return (
    <Card title={title} tools={<a href={href("runs", filter)}>Show all</a>}>
      <Loaded reading={reading}>{({ rows }) => <RunList rows={rows.slice(0, LISTED_RUNS)} />}</Loaded>
    </Card>
  );
}

function Figures({ period, params }: { period: Period; params: URLSearchParams }) {
  const edges = edgesOf(period, Date.now());
  const failures = { status: "failed", since: edges[0] };
  const overview = useRead("overview", { edge: edges });
  const stuck = useRead("runs", { status: "stuck" });
  const failed = useRead("runs", { ...failures, limit: LISTED_RUNS });
  return (
    <>
      <div class="heading">
        <h1>Overview</h1>
        <Choices
          label="Period"
          items={PERIODS.map(({ name }) => ({
            title: name,
            href: hrefWith({ period: name }),
            isOn: name === period.name,
          }))}
        />
      </div>
      <Loaded reading={overview}>
        {(data) => (
          <>
            <Tiles data={data} stuck={stuck} period={period} />
            <Charts data={data} period={period} chosen={params.get("metric")} />
            <div class="columns">
              <Attention title="Stuck" reading={stuck} filter={{ status: "stuck" }} />
              <Attention title="Latest failures" reading={failed} filter={failures} />
            </div>
            {data.flows.length > 0 && <Flows data={data} />}
          </>
        )}
      </Loaded>
    </>
  );
}

export function NoRuns() {
  return (
    <Empty title="No runs yet">
      <p>They appear here as soon as a program stores one:</p>
      <pre>await store.enqueue({'{ flowName: "hello" }'});</pre>
    </Empty>
  );
}

export function Overview({ about, params }: { about: Read<"about">; params: URLSearchParams }) {
  const { oldestAt, newestAt } = about;
  if (oldestAt === undefined || newestAt === undefined) return <NoRuns />;
  const period = PERIODS.find(({ name }) => name === params.get("period")) ?? periodFor(oldestAt, newestAt, Date.now());
  return <Figures period={period} params={params} />;
}
