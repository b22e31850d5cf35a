import { openStore } from "../../dist/index.js";

const store = await openStore(process.argv[2]);
console.log((await store.listRuns()).runs.length);
