// The file store of the Workflow SDK. It is event-sourced: a run is made by an event, and cannot be saved whole again.
import { createWorld } from "@workflow/world-local";

export function openWorld(dataDir) {
  const world = createWorld({ dataDir, recoverActiveRuns: false });
  return {
    async create(run) {
      const eventData = { deploymentId: "bench", workflowName: run.flowName, input: Buffer.from(JSON.stringify(run)) };
      return (await world.events.create(null, { eventType: "run_created", eventData })).run;
    },
    load: async (runId) => JSON.parse(Buffer.from((await world.runs.get(runId)).input).toString()),
    newest: async () =>
      (await world.runs.list({ resolveData: "none", pagination: { limit: 50, sortOrder: "desc" } })).data,
  };
}
