import { isFields, isFiniteNumber } from "../data/json.js";
import { invalid, overLimit } from "../errors.js";
import { MAX_METRICS, METRIC_NAME, type Metrics, mergeNumbers } from "./state.js";

export interface MetricOptions {
  /** Amounts to add to the run's metrics, such as `{ tokens: 120 }`. Additions in flight together all count. */
  add?: Readonly<Record<string, number | undefined>>;
}

/** Returns a copy without the amounts that are undefined, or undefined if there are none. */
export function checkAddition(add: unknown): Metrics | undefined {
  if (add === undefined) return undefined;
  if (!isFields(add)) throw invalid("add", "a plain object of numbers", add);
  const amounts = Object.entries(add).filter(([, amount]) => amount !== undefined);
  for (const [name, amount] of amounts) {
    if (!METRIC_NAME.test(name)) throw invalid("a metric's name", "1 to 64 characters, none of them a control", name);
    if (!isFiniteNumber(amount)) throw invalid(`add.${name}`, "a finite number", amount);
  }
  return amounts.length > 0 ? (Object.fromEntries(amounts) as Metrics) : undefined;
}

const sum = (a: number, b: number): number => a + b;

/** The metrics of one run, which have limits. */
export function addMetrics(metrics: Metrics | undefined, add: Metrics): Metrics {
  const total = mergeNumbers(metrics, add, sum);
  const amounts = Object.values(total);
  if (amounts.length > MAX_METRICS) throw overLimit(`the run would have over ${MAX_METRICS} metrics`);
  if (!amounts.every(isFiniteNumber)) throw overLimit("a metric would grow past what a number can hold");
  return total;
}
