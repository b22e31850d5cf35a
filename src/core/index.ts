// The vocabulary of every layer. The rules of each feature are in the folders beside this file.
export * from "./errors.js";
export * from "./ids.js";
export * from "./limits.js";
export * from "./options.js";
export * from "./problems.js";
export * from "./settings.js";
