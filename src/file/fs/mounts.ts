import { KIB } from "../../core/index.js";
import { type File, type Op, sys, tolerate } from "../sys/index.js";
import { withFile } from "./read.js";

/** The type of the mount that holds `realPath`, from the text of Linux's `mountinfo`. A later mount hides an earlier. */
function mountType(mountinfo: string, realPath: string): string {
  let type = "";
  let depth = 0;
  for (const line of mountinfo.split("\n")) {
    const fields = line.split(" ");
    const point = fields[4]?.replace(/\\([0-7]{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));
    if (point === undefined || point.length < depth) continue;
    if (point !== "/" && !`${realPath}/`.startsWith(`${point}/`)) continue;
    [type, depth] = [fields[fields.indexOf("-", 6) + 1] ?? "", point.length];
  }
  return type;
}

/** A file in `/proc` has no size. */
function* readToEnd(file: File): Op<Buffer> {
  const pieces: Buffer[] = [];
  for (let position = 0; ; ) {
    const piece = yield* sys.read(file, position, 64 * KIB);
    if (piece.length === 0) return Buffer.concat(pieces);
    pieces.push(piece);
    position += piece.length;
  }
}

/** The type of the file system that holds `realPath`, as Linux names it. Empty elsewhere. */
export function* fileSystemAt(realPath: string): Op<string> {
  if ((yield* sys.self()).platform !== "linux") return "";
  const mounts = yield* tolerate("EACCES", withFile("/proc/self/mountinfo", readToEnd));
  return typeof mounts === "object" ? mountType(mounts.toString(), realPath) : "";
}
