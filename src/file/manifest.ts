// The manifest, in the file `seal`, says which `index.json` is ours, and holds what taskflow's format has no room for.

import { isFiniteNumber } from "../core/data/json.js";
import { FLAT, type FlowDir, isFlowDir, isRunId, MIB, type RunId } from "../core/index.js";
import type { Context } from "./context.js";
import { readRecord, replaceFile } from "./fs/index.js";
import { metaPath } from "./layout.js";
import type { Op } from "./sys/index.js";

export interface Manifest {
  /** The stamp of `index.json`, which any other writer changes. */
  readonly index: string;
  /** The store's format. The entries of earlier ones lack fields. */
  readonly format?: number;
  readonly count: number;
  /** The nonce of the boundary from which the journal continues this snapshot. Without it, changes are lost. */
  readonly mark: string;
  readonly boot: string;
  /** When the index was last checked against all run files, and how the folders looked then. */
  readonly reconciledAt: number;
  readonly folders: string;
  /** Runs whose entries may be out of date: announced and not confirmed, or taking checkpoints. */
  readonly open: readonly (readonly [RunId, FlowDir])[];
}

const MAX_MANIFEST_BYTES = 16 * MIB;
export const manifestPath = (store: Context): string => metaPath(store, "seal");

function isOpenRun(value: unknown): boolean {
  const [id, dir] = Array.isArray(value) ? value : [];
  return isRunId(id) && typeof dir === "string" && (dir === FLAT || isFlowDir(dir));
}

export function* readManifest(store: Context): Op<Manifest | undefined> {
  const manifest = yield* readRecord(manifestPath(store), MAX_MANIFEST_BYTES);
  if (!manifest) return undefined;
  const whole =
    [manifest.index, manifest.mark, manifest.boot, manifest.folders].every((field) => typeof field === "string") &&
    [manifest.count, manifest.reconciledAt].every(isFiniteNumber) &&
    Array.isArray(manifest.open) &&
    manifest.open.every(isOpenRun);
  return whole ? (manifest as unknown as Manifest) : undefined;
}

export function writeManifest(store: Context, manifest: Manifest): Op<void> {
  return replaceFile(manifestPath(store), Buffer.from(`${JSON.stringify(manifest)}\n`));
}
