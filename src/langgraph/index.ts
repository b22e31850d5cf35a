export { RunStoreSaver, type RunStoreSaverOptions } from "./saver.js";
