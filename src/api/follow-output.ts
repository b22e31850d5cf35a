import { checkRunId, isStoreError, quote } from "../core/index.js";
import { type FollowOutputOptions, type OutputChunk, OutputFollower } from "../core/outputs/follow.js";
import { checkOutputName, DEFAULT_OUTPUT_LIMITS } from "../core/outputs/rules.js";
import type { AsyncBackend } from "./backend.js";
import type { Lifetime } from "./lifetime.js";
import { Poller } from "./poller.js";

export function followOutput(
  backend: AsyncBackend,
  lifetime: Lifetime,
  runId: unknown,
  given: unknown,
  options: FollowOutputOptions,
): AsyncGenerator<OutputChunk> {
  return lifetime.stream("followOutput", runId, async function* (begin) {
    const id = checkRunId(runId);
    const name = checkOutputName(given);
    const follower = new OutputFollower(options);
    const span = begin(options, `the output ${quote(name)}`);
    const wait = { signal: span.signal, timeoutMs: Infinity };
    const pollRun = backend.pollRun(id);
    const poller = new Poller(backend, { kind: "output", id, name }, span);
    // Earlier versions record no limit.
    const likely = [backend.outputLimits.maxOutputBytes, DEFAULT_OUTPUT_LIMITS.maxOutputBytes];
    let hasEnded = false;

    async function look() {
      try {
        return await backend.pollOutput(
          id,
          name,
          (size, cut) => follower.look(size, [...cut, ...likely], hasEnded),
          wait,
        );
      } catch (error) {
        if (!isStoreError(error, "OUTPUT_NOT_FOUND")) throw error;
        follower.missed();
        return undefined;
      }
    }

    for (;;) {
      await poller.start();
      const found = await lifetime.call("followOutput", id, look);
      // From here on, both mean that nothing more will come.
      span.endsOn = ["CLOSED", "RUN_NOT_FOUND"];
      const chunk = found && follower.take(found);
      if (chunk) yield chunk;
      if (found?.caughtUp === false) continue;
      if (hasEnded) return;
      // One more look follows the end, for what was written just before it.
      hasEnded = (await lifetime.call("followOutput", id, () => pollRun(wait))) !== undefined;
      if (!hasEnded) await poller.wait();
    }
  });
}
