// Adds one visit to a thread, and prints how many it has. The argument says how to load the packages.
const load = process.argv[2] === "import" ? (name) => import(name) : async (name) => require(name);

async function main() {
  const { Annotation, START, StateGraph } = await load("@langchain/langgraph");
  const { openStore } = await load("runstore");
  const { RunStoreSaver } = await load("runstore/langgraph");
  const graph = new StateGraph(Annotation.Root({ visits: Annotation({ reducer: (a, b) => a + b, default: () => 0 }) }))
    .addNode("visit", () => ({ visits: 1 }))
    .addEdge(START, "visit")
    .compile({ checkpointer: new RunStoreSaver(await openStore("runs")) });
  console.log(`${(await graph.invoke({}, { configurable: { thread_id: "visits" } })).visits}`);
}

main();
