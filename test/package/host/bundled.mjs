// A host to be bundled. It reaches the code that needs each dependency: a stored policy, and a saved flow.
import fs from "node:fs";
import { openStore } from "runstore";
import { getFlow, saveFlow } from "runstore/taskflow";

async function main() {
  fs.mkdirSync(".pi", { recursive: true });
  const store = await openStore("runs");
  await store.setRetention({ maxKeep: 7 });
  await store.saveRun({ flowName: "bundled", status: "completed" });
  saveFlow(process.cwd(), { name: "bundled", phases: [] });
  console.log((await store.getRetention()).maxKeep, await store.countRuns(), getFlow(process.cwd(), "bundled").name);
  await store.close();
}

main();
