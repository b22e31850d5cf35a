// Locks between processes: taking, judging, stealing, and writing under one.
export * from "./bin.js";
export * from "./claim-verdict.js";
export * from "./fairness.js";
export * from "./fence.js";
export * from "./hold.js";
export * from "./lease.js";
export * from "./record.js";
export * from "./steal.js";
export * from "./take.js";
export * from "./verdict.js";
