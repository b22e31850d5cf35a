// Times the first `getTuple` of a new process, once its modules are loaded and its store is open.
import { SAVERS, THREAD } from "../peers/savers.mjs";

const [name, dir] = process.argv.slice(2);
const { saver, close } = await SAVERS[name](dir, "process");
const began = performance.now();
const { metadata } = await saver.getTuple(THREAD);
console.log(JSON.stringify({ ms: performance.now() - began, step: metadata.step }));
await close();
