// Replaces a file that a person owns, keeping its mode and owner. It is not one of the system calls, because
// write-file-atomic patches `process` while it runs: only an entry point that saves flows may load it.

import fs from "node:fs";
import writeFileAtomic from "write-file-atomic";
import { errnoOf } from "../../os/errno.js";
import { SysError } from "../sys/index.js";

const OWNER_WRITES = 0o200;

export function replaceOwned(path: string, data: Uint8Array): void {
  // The library puts back these two as they were when it was loaded, which would undo a host's later patches.
  const { emit, reallyExit, on } = process as NodeJS.Process & { reallyExit?: unknown };
  // It would also listen for signals during the call. Node drops a signal whose listener is gone before the event loop
  // runs, so a SIGTERM would be lost.
  process.on = () => process;
  try {
    writeFileAtomic.sync(path, Buffer.from(data.buffer, data.byteOffset, data.length), {
      // The library ignores a short write, and would publish a truncated file on a full disk. This write throws.
      tmpfileCreated(temp) {
        const { mode } = fs.statSync(temp);
        if (!(mode & OWNER_WRITES)) fs.chmodSync(temp, mode | OWNER_WRITES);
        fs.writeFileSync(temp, data);
      },
    });
  } catch (error) {
    const code = errnoOf(error);
    throw code === undefined ? error : new SysError(code, "write", path, error);
  } finally {
    Object.assign(process, { emit, reallyExit, on });
  }
}
