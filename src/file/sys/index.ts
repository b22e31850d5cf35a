// The system calls that a protocol may make, and how they fail.
export * from "./calls.js";
export * from "./failure.js";
export * from "./intercept.js";
export * from "./op.js";
