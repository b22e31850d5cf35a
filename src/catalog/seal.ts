// The seal says which `index.json` is ours, and holds what taskflow's format has no room for.
import { readFile } from "../disk/read.js";
import { replaceFile } from "../disk/replace.js";
import { FLAT, type FlowDir, isFlowDir, isRunId, type RunId } from "../model/ids.js";
import { isFiniteNumber, parseRecord } from "../model/json.js";
import { ownPath } from "../model/layout.js";
import { MIB } from "../model/limits.js";
import type { Site } from "../runs/site.js";
import type { Op } from "../sys/op.js";

export interface Seal {
  /** The stamp of `index.json`, which any other writer changes. */
  readonly index: string;
  readonly count: number;
  /** The mark in the journal that continues this checkpoint. Without it, changes have been lost. */
  readonly mark: string;
  readonly boot: string;
  /** When the index was last checked against all run files, and how the folders looked then. */
  readonly reconciledAt: number;
  readonly folders: string;
  /** Runs whose entries may be out of date: announced and not confirmed, or taking checkpoints. */
  readonly open: readonly (readonly [RunId, FlowDir])[];
}

const MAX_SEAL_BYTES = 16 * MIB;
export const sealPath = (site: Site): string => ownPath(site, "seal");

function isOpenRun(value: unknown): boolean {
  const [id, dir] = Array.isArray(value) ? value : [];
  return isRunId(id) && typeof dir === "string" && (dir === FLAT || isFlowDir(dir));
}

export function* readSeal(site: Site): Op<Seal | undefined> {
  const content = yield* readFile(sealPath(site), MAX_SEAL_BYTES);
  const seal = typeof content === "string" ? undefined : parseRecord(content.bytes);
  if (!seal) return undefined;
  const whole =
    [seal.index, seal.mark, seal.boot, seal.folders].every((field) => typeof field === "string") &&
    [seal.count, seal.reconciledAt].every(isFiniteNumber) &&
    Array.isArray(seal.open) &&
    seal.open.every(isOpenRun);
  return whole ? (seal as unknown as Seal) : undefined;
}

export function writeSeal(site: Site, seal: Seal): Op<void> {
  return replaceFile(sealPath(site), Buffer.from(`${JSON.stringify(seal)}\n`));
}
