// What belongs to one run.

import type {
  CancelRequest,
  FileRunStore,
  Message,
  OutputInfo,
  Run,
  RunOwner,
  RunStore,
  WorkspaceInfo,
} from "../index.js";

export interface Details {
  readonly run: Run;
  readonly owner: RunOwner | null;
  readonly outputs: OutputInfo[];
  readonly cancelRequest: CancelRequest | null;
  readonly messages: Message[];
  readonly workspaces: WorkspaceInfo[];
}

export async function detailsOf(store: RunStore, run: Run): Promise<Details> {
  const { runId } = run;
  const [owner = null, outputs, cancelRequest = null, messages, workspaces = []] = await Promise.all([
    store.getOwner(runId),
    store.listOutputs(runId),
    store.getCancelRequest(runId),
    store.listMessages(runId),
    (store as Partial<FileRunStore>).listWorkspaces?.(runId),
  ]);
  return { run, owner, outputs, cancelRequest, messages, workspaces };
}

const KNOWN_FIELDS = new Set(
  "runId flowName status createdAt updatedAt phases parentRunId labels pinned error $runstore".split(" "),
);

/** The fields that the store gives no meaning. */
export const ownFields = (run: Run): [string, unknown][] =>
  Object.entries(run).filter(([field]) => !KNOWN_FIELDS.has(field));
