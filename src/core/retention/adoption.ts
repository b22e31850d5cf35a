// What becomes of the unfinished runs below one that is deleted by its id. They must stay in reach of their tree's
// cancellation, and out of reach of a new run with that id. So before the deletion:
//
// 1. Find the children that have not ended, or have a descendant that has not. Stop if there is none.
// 2. Keep the run if something else speaks against its deletion, or if one of those children has a living owner.
// 3. Hand each to the run's own parent, or make it a root. A crash leaves the run stored, and the tree whole.

import { withTerms } from "../queue/transitions.js";
import type { CheckedRun } from "../runs/run.js";

/** Step 3, as a change for `updateRun`. It drops `cancelWithParent`, which did not mean the new parent. */
export function adopted(child: CheckedRun, deleted: string, newParent: string | undefined): CheckedRun {
  if (child.parentRunId !== deleted) return child;
  const { parentRunId: _, ...root } = withTerms(child, { cancelWithParent: undefined });
  // A chain of parents can be a circle.
  const isRoot = newParent === undefined || newParent === deleted || newParent === child.runId;
  return (isRoot ? root : { ...root, parentRunId: newParent }) as CheckedRun;
}
