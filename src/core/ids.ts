import { nodeCrypto } from "./data/hash.js";
import { invalid } from "./errors.js";
import { MAX_NAME_BYTES, MAX_RUN_ID_LENGTH } from "./limits.js";

export type RunId = string & { readonly brand: "RunId" };

/** The name of a flow's folder. The empty name stands for the store's root, where early taskflow kept its runs. */
export type FlowDir = string & { readonly brand: "FlowDir" };
export const FLAT = "" as FlowDir;

const UNSAFE_STRETCH = /[^\w.-]+/g;

export const RUN_ID_RULE = `1 to ${MAX_RUN_ID_LENGTH} characters from A-Z, a-z, 0-9 and "._-", without ".."`;

export function isRunId(value: unknown): value is RunId {
  return (
    typeof value === "string" && value.length <= MAX_RUN_ID_LENGTH && /^[\w.-]+$/.test(value) && !value.includes("..")
  );
}

export function checkRunId(value: unknown): RunId {
  if (isRunId(value)) return value;
  throw invalid("a run id", RUN_ID_RULE, value);
}

export function safeFlowDirName(name: string): string {
  return name.replace(UNSAFE_STRETCH, "_").replace(/^\.+/, "_") || "_";
}

export function isFlowDir(name: string): name is FlowDir {
  return name.length <= MAX_NAME_BYTES && /^[\w-][\w.-]*$/.test(name);
}

/** A new id that starts with the flow's name and sorts by time within it. */
export function newRunId(flowName: string): string {
  if (typeof flowName !== "string") throw invalid("flowName", "a string", flowName);
  const prefix = flowName
    .replace(UNSAFE_STRETCH, "_")
    .replace(/\.{2,}/g, "_")
    .slice(0, 24);
  // A batch makes hundreds of ids in a millisecond, and two runs that drew the same would become one.
  const random = nodeCrypto().randomUUID().slice(-12);
  return `${prefix}-${Date.now().toString(36)}-${random}`;
}

/**
 * The name under which `.runstore` keeps what belongs to a run. No two ids share one, on a case-blind disk either:
 * an id with capitals, or with a dot at either end, gets a suffix that spells out where its capitals are.
 */
export function keyOf(runId: RunId): string {
  if (!/[A-Z]|^\.|\.$/.test(runId)) return runId;
  const capitals = runId.replace(/[^A-Z]/g, "0").replace(/[A-Z]/g, "1");
  return `${runId}~${BigInt(`0b${capitals}`).toString(36)}`;
}

export function runIdOfKey(key: string): RunId | undefined {
  const [runId] = key.split("~");
  return isRunId(runId) && keyOf(runId) === key ? runId : undefined;
}

/** To the kernel, 0 and negative numbers mean whole groups of processes. They must never reach a probe or a signal. */
export function isPid(value: unknown): value is number {
  return typeof value === "number" && Number.isInteger(value) && value >= 1 && value < 2 ** 31;
}
