// What Windows does not allow, and the nearest thing that it does.

import { join } from "node:path";
import { quote, RunStoreError } from "../../core/index.js";
import { ABSENT, type File, faultOf, type Op, succeeds, sys } from "../sys/index.js";
import { onWindows } from "./in-use.js";
import { closing } from "./read.js";
import { copyRange, type OpenFile } from "./regular-file.js";
import { newTempPath } from "./temp.js";
import { discard, removeFile, rename } from "./write.js";

/** Whether a name is closed to programs other than Node, or to all: a device's, or one with a reserved character. */
export const isReservedOnWindows = (name: string): boolean =>
  /[?|:*"<>]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)/i.test(name);

/** For a folder whose path is handed to other programs. */
export function* checkUsableNames(names: readonly string[]): Op<void> {
  const name = names.find(isReservedOnWindows);
  if (name === undefined || !(yield* onWindows())) return;
  const rule =
    "a name has none of ? | : * \" < >, no dot or space at its end, and is not a device's, such as CON or NUL";
  throw new RunStoreError("INVALID_ARGUMENT", `Windows cannot have a folder called ${quote(name)}: ${rule}`);
}

/**
 * Removes a file whose name is needed at once. On Windows a removed file can keep its name until its last reader closes
 * it, but it can be renamed. A crash leaves a temp file named after `namesake`.
 */
export function* vacate(path: string, namesake = path): Op<void> {
  if (!(yield* onWindows())) return yield* removeFile(path);
  const aside = yield* newTempPath(namesake);
  if (yield* succeeds(ABSENT, rename(path, aside))) yield* faultOf(removeFile(aside));
}

/**
 * Gives a descriptor that can be kept open without blocking the file's writers, and closes `opened` if that is another.
 * On Windows it is that of a copy in `tempDir`, which has no name, so no crash leaves it behind.
 */
export function* detach(opened: OpenFile, tempDir: string): Op<File> {
  if (!(yield* onWindows())) return opened.file;
  function* copy(): Op<File> {
    const path = yield* newTempPath(join(tempDir, "runstore"));
    const file = yield* sys.open(path, "append", 0o600);
    yield* discard(path);
    try {
      yield* copyRange(opened.file, file, 0, opened.stat.size);
      return file;
    } catch (error) {
      yield* faultOf(sys.close(file));
      throw error;
    }
  }
  return yield* closing(opened.file, copy());
}
