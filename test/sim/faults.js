import { SysError } from "../../src/file/sys/failure.ts";

/** What the simulated kernel throws. It has no stack, which would cost more than the call itself. */
export class Errno {
  constructor(code) {
    this.code = code;
  }
}

export function refuse(code) {
  throw new Errno(code);
}

/** The error that a driver would throw into a protocol. */
export function failure(code, { name, args: [target] }) {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 0;
  const error = new SysError(code, name, typeof target === "string" ? target : target?.path);
  Error.stackTraceLimit = limit;
  return error;
}

const NAMING = ["ENOSPC", "EIO", "EPERM", "EBUSY"];
const OPENING = ["EMFILE", "EIO"];

/** How each call can fail for reasons outside the protocol. */
export const FAILURES = {
  open: ["EMFILE", ...NAMING],
  close: ["EIO"],
  read: ["EIO"],
  write: ["ENOSPC", "EIO"],
  fsync: ["EIO", "ENOSPC"],
  fstat: ["EIO"],
  fchmod: ["EIO", "EPERM"],
  truncate: ["EIO"],
  lstat: ["EIO", "EPERM"],
  lstatAll: ["EIO", "EPERM"],
  realpath: ["EIO"],
  readdir: OPENING,
  readNames: OPENING,
  subfolders: OPENING,
  mkdir: ["ENOSPC", "EIO", "EPERM"],
  rmdir: ["EBUSY", "EIO", "EPERM"],
  unlink: ["EBUSY", "EIO", "EPERM"],
  rename: NAMING,
  link: NAMING,
  touch: ["EIO", "EPERM"],
  syncFolder: OPENING,
  openFolder: OPENING,
  processes: OPENING,
  unlockFolder: ["EIO", "EPERM"],
};

/** Fails a call as a kernel would: `close` frees the descriptor all the same, and a full disk first takes a part. */
export function performBadly(code, call, perform, roll) {
  if (call.name === "close") perform(call);
  if (call.name === "write" && code === "ENOSPC" && call.args[1].length > 1 && roll(2) === 0) {
    const [file, data, position] = call.args;
    return perform({ name: "write", args: [file, data.subarray(0, 1 + roll(data.length - 1)), position] });
  }
  throw failure(code, call);
}
