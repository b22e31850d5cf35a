// Where a run's scratch folder and workspaces are, as names from the store's root.
import { keyOf, type RunId } from "./ids.js";
import { OWN_FOLDER } from "./layout.js";

export const WORKSPACES = "ws";
export const SCRATCH = "scratch";
export const SEGMENT_LENGTH = 100;

/** Taskflow's name for the folder of a run's workspaces. Two ids can have the same one. */
export const segmentOf = (id: RunId): string => id.replace(/^\.+/, "_").slice(0, SEGMENT_LENGTH);

export const scratchNames = (id: RunId): string[] => [OWN_FOLDER, SCRATCH, keyOf(id)];
