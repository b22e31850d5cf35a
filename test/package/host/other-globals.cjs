// A host with a browser's timers, a promise class of its own, a stopped clock and a fixed Math.random.
const { tryFiles } = require("./scenario.cjs");

const { setTimeout: timeout, setInterval: interval } = globalThis;
Object.assign(globalThis, {
  setTimeout: (...args) => Number(timeout(...args)),
  setInterval: (...args) => Number(interval(...args)),
  Promise: class extends Promise {},
});
performance.now = () => 0;
Date.now = () => 1000;
Math.random = () => 0;
for (const name of ["setImmediate", "crypto", "structuredClone", "TextDecoder", "TextEncoder"]) delete globalThis[name];

process.exitCode = 1;
tryFiles(require("runstore"), require("runstore/taskflow"), 1000).then(() => (process.exitCode = 0));
