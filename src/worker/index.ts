export { NonRetryableError } from "./errors.js";
export { defineFlow } from "./flow.js";
export type * from "./types.js";
export { startWorker } from "./worker.js";
