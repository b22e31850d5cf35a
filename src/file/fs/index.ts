// Careful uses of the system calls: bounded reads, whole writes, and paths that no link can redirect.
export * from "./folder-handle.js";
export * from "./folders.js";
export * from "./in-use.js";
export * from "./lines.js";
export * from "./mounts.js";
export * from "./read.js";
export * from "./records.js";
export * from "./regular-file.js";
export * from "./temp.js";
export * from "./tree.js";
export * from "./windows.js";
export * from "./write.js";
