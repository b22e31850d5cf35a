import { openStoreSync } from "../../dist/index.js";

console.log(openStoreSync(process.argv[2]).listRuns().runs.length);
