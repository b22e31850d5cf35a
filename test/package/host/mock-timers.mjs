// Node's own fakes, which also replace the exports of `node:timers`. A call that waits on them ends this with code 13.
import { mock } from "node:test";
import { tryFiles } from "./scenario.cjs";

const STAMP = Date.UTC(2001, 0, 1);
const load = () => Promise.all([import("runstore"), import("runstore/taskflow")]);

if (process.argv[2] === "after") await load();
mock.timers.enable({ now: STAMP });
await tryFiles(...(await load()), STAMP);
mock.timers.reset();
await tryFiles(...(await load()));
