// Runs `fanOut` under `withThread`, and stops for ever in the node "slow".
import { openStore } from "../../dist/index.js";
import { RunStoreSaver } from "../../dist/langgraph.js";
import { openPostgresStore } from "../../dist/postgres.js";
import { fanOut } from "./graphs.mjs";

const { dir, url, schema } = JSON.parse(process.argv[2]);
const checkpointer = new RunStoreSaver(await (dir ? openStore(dir) : openPostgresStore(url, { schema })));
const graph = fanOut((name) => name === "slow" && new Promise((resolve) => setTimeout(resolve, 600_000))).compile({
  checkpointer,
});
await checkpointer.withThread("t", () => graph.invoke({ notes: ["input"] }, { configurable: { thread_id: "t" } }));
