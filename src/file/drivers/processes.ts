// Listing processes: from /proc on Linux, and with `ps` and `lsof` on other Unix systems.

import fs from "node:fs";
import { isPid } from "../../core/index.js";
import { errnoOf } from "../../os/errno.js";
import { hasProc } from "../../os/identity.js";
import { parseProcStat, startTimes } from "../../os/proc.js";
import { type Op, type ProcessInfo, SysError, sys } from "../sys/index.js";
import { ask, fsFunctions, IS_WINDOWS, runProgram } from "./native.js";
import { PS_ENVIRONMENT, parsePsProbe } from "./probe.js";

const { readlink, readFile: readText } = fsFunctions(false, "readlink", "readFile");

const ENDED = ["ENOENT", "ESRCH"];
const UNREADABLE = ["EACCES", "EPERM", "ENAMETOOLONG"];
/** Bounds the rescans on a machine where processes end all the time. */
const MAX_ROUNDS = 8;

export function* listProcesses(withPaths: boolean): Op<ProcessInfo[]> {
  if (hasProc()) return yield* listFromProc(withPaths);
  if (IS_WINDOWS || process.platform === "linux") throw new SysError("ENOSYS", "processes", undefined);
  return yield* listWithTools(withPaths);
}

export function processStamp(): string {
  if (!hasProc()) return process.cwd();
  // The last field is the pid that was given out last.
  return `${fs.readFileSync("/proc/loadavg", "utf8").split(" ").at(-1)}${fs.readlinkSync("/proc/self/cwd")}`;
}

export function signal(pid: number, name: NodeJS.Signals): void {
  if (!isPid(pid) || pid === 1 || pid === process.pid) throw new SysError("EINVAL", "signal", undefined);
  process.kill(pid, name);
}

function* fromProc(read: Op<string>): Op<string | "ended" | "unreadable"> {
  try {
    return yield* read;
  } catch (error) {
    if (ENDED.includes(errnoOf(error) ?? "")) return "ended";
    if (UNREADABLE.includes(errnoOf(error) ?? "")) return "unreadable";
    throw error;
  }
}

function* inspect(pid: number, withPaths: boolean, dateOf: (start: string) => number): Op<ProcessInfo | undefined> {
  const paths: string[] = [];
  for (const link of withPaths ? ["cwd", "exe"] : []) {
    const target = yield* fromProc(ask(readlink<string>([`/proc/${pid}/${link}`])));
    if (target.startsWith("/")) paths.push(target);
  }
  // Read last, so that a process that ended meanwhile is not taken for one that hides its paths.
  const text = yield* fromProc(ask(readText<string>([`/proc/${pid}/stat`, "utf8"])));
  if (text === "ended" || text === "") return undefined;
  if (text === "unreadable") return { pid };
  const { zombie, parent, group, start } = parseProcStat(text);
  const startedAt = dateOf(start);
  return zombie ? undefined : { pid, parent, group, start, startedAt, paths: paths[0] ? paths : undefined };
}

function* listFromProc(withPaths: boolean): Op<ProcessInfo[]> {
  const dateOf = startTimes();
  const seen = new Map<string, ProcessInfo | undefined>();
  // A process that ended before it was read may have left a child that was not yet in the list of pids.
  for (let round = 0, again = true; again && round < MAX_ROUNDS; round++) {
    again = false;
    for (const name of yield* sys.readdir("/proc")) {
      if (seen.has(name) || !/^\d+$/.test(name)) continue;
      const listed = yield* inspect(Number(name), withPaths, dateOf);
      seen.set(name, listed);
      again ||= !listed;
    }
  }
  return [...seen.values()].filter((listed) => listed !== undefined);
}

const TOOLS = { cwd: "/", env: { ...PS_ENVIRONMENT, PATH: "/usr/sbin:/usr/bin:/bin:/sbin" }, timeout: 30_000 };
const PS_COLUMNS = ["pid", "ppid", "pgid", "stat", "lstart"].flatMap((column) => ["-o", `${column}=`]);

/** Both tools exit with 1 for harmless reasons too. A listing is believed only if it shows this process. */
export function* listWithTools(withPaths: boolean): Op<ProcessInfo[]> {
  const ps = yield* runProgram("ps", ["-A", ...PS_COLUMNS], TOOLS);
  const listed = new Map(parsePs(ps.stdout).map((each) => [each.pid, each]));
  if (ps.status !== 0 || !listed.has(process.pid)) throw new SysError("EIO", "run", "ps");
  if (withPaths) {
    const lsof = yield* runProgram("lsof", ["-n", "-P", "-w", "-d", "cwd,txt", "-F", "pn"], TOOLS);
    const found = parseLsof(lsof.stdout);
    if (lsof.status > 1 || !found.has(process.pid)) throw new SysError("EIO", "run", "lsof");
    for (const [pid, paths] of found) listed.set(pid, { ...listed.get(pid), pid, paths });
  }
  return [...listed.values()];
}

export function parsePs(output: string): ProcessInfo[] {
  return output.split("\n").flatMap((line) => {
    const [, pid, parent, group, rest] = /^\s*(\d+)\s+(\d+)\s+(\d+)(.*)/.exec(line) ?? [];
    const probe = parsePsProbe(rest ?? "");
    if (pid === undefined || probe?.state === "dead") return [];
    const { start, startedAt } = probe ?? {};
    return { pid: Number(pid), parent: Number(parent), group: Number(group), start, startedAt };
  });
}

const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", "\\": "\\" };

/** What a name from `lsof` may stand for. It escapes odd bytes, but not always the `\` and `^` that it does so with. */
function spellings(name: string): string[] {
  const bytes = name.replace(/\\(x[\da-f]{2}|[bfnrt\\])/g, (_, code: string) => {
    return ESCAPES[code] ?? String.fromCharCode(Number.parseInt(code.slice(1), 16));
  });
  const plain = Buffer.from(bytes, "latin1").toString();
  const controls = plain.replace(/\^([@-_])/g, (_, letter: string) => String.fromCharCode(letter.charCodeAt(0) - 64));
  return [...new Set([name, plain, controls])];
}

export function parseLsof(output: string): Map<number, string[]> {
  const found = new Map<number, string[]>();
  let pid = 0;
  for (const line of output.split("\n")) {
    if (line.startsWith("p")) pid = Number(line.slice(1));
    if (!line.startsWith("n/") || / \(readlink: [^)]*\)$/.test(line)) continue;
    const paths = found.get(pid) ?? [];
    paths.push(...spellings(line.slice(1)));
    found.set(pid, paths);
  }
  return found;
}
