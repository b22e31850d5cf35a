// Who this thread is, and where its user's records are.

import os from "node:os";
import { join } from "node:path";
import { nodeStartedAt } from "../../core/async/clock.js";
import { sharedByThread } from "../../core/shared.js";
import { bootTime, ownIdentity } from "../../os/identity.js";
import type { Self } from "../sys/index.js";

export function describeSelf(blocking: boolean): Self {
  const identity = ownIdentity();
  const bootId = identity.boot ?? `about ${Math.round((bootTime() ?? nodeStartedAt()) / 60_000)}`;
  const held = sharedByThread("heldTokens", () => new Set<string>());
  return { identity, platform: process.platform, uid: process.geteuid?.(), bootId, blocking, held };
}

let chosenAgentDir: string | undefined;

export function setAgentDir(dir: string | undefined): void {
  chosenAgentDir = dir;
}

/** What `setAgentDir` set, else `TASKFLOW_AGENT_DIR`, else `PI_CODING_AGENT_DIR`, else `~/.pi/agent`. */
export function agentDir(): string {
  const dir = chosenAgentDir || process.env.TASKFLOW_AGENT_DIR || process.env.PI_CODING_AGENT_DIR || "~/.pi/agent";
  return dir === "~" || dir.startsWith("~/") ? join(os.homedir(), dir.slice(1)) : dir;
}
