// Listing processes: from /proc on Linux, and with `ps` and `lsof` on other Unix systems.
import fs from "node:fs";
import os from "node:os";
import { isPid } from "../model/pid.js";
import type { Listed } from "../sys/calls.js";
import { SysError } from "../sys/failure.js";
import { hasProc, PS_OPTIONS, parseProcStat, parsePsProbe, TICK_MS } from "./identity.js";
import { errnoOf, IS_WINDOWS } from "./node.js";
import { readLink, readNames, readText, runProgram, type Steps } from "./steps.js";

const ENDED = ["ENOENT", "ESRCH"];
const UNREADABLE = ["EACCES", "EPERM", "ENAMETOOLONG"];
/** Bounds the second looks on a machine where processes end all the time. */
const MAX_ROUNDS = 8;

export function* listProcesses(withPlaces: boolean): Steps<Listed[]> {
  if (hasProc()) return yield* listFromProc(withPlaces);
  if (IS_WINDOWS || process.platform === "linux") throw new SysError("ENOSYS", "processes", undefined);
  return yield* listWithTools(withPlaces);
}

export function processMark(): string {
  if (!hasProc()) return process.cwd();
  // The last field is the pid that was given out last.
  return `${fs.readFileSync("/proc/loadavg", "utf8").split(" ").at(-1)}${fs.readlinkSync("/proc/self/cwd")}`;
}

export function signal(pid: number, name: NodeJS.Signals): void {
  if (!isPid(pid) || pid === 1 || pid === process.pid) throw new SysError("EINVAL", "signal", undefined);
  process.kill(pid, name);
}

function* fromProc(read: Steps<string>): Steps<string | "ended" | "unreadable"> {
  try {
    return yield* read;
  } catch (error) {
    if (ENDED.includes(errnoOf(error) ?? "")) return "ended";
    if (UNREADABLE.includes(errnoOf(error) ?? "")) return "unreadable";
    throw error;
  }
}

function* inspect(pid: number, withPlaces: boolean, bootedAt: number): Steps<Listed | undefined> {
  const places: string[] = [];
  for (const link of withPlaces ? ["cwd", "exe"] : []) {
    const target = yield* fromProc(readLink(`/proc/${pid}/${link}`));
    if (target.startsWith("/")) places.push(target);
  }
  // Read last, so that a process that ended meanwhile is not taken for one that hides its places.
  const text = yield* fromProc(readText(`/proc/${pid}/stat`));
  if (text === "ended" || text === "") return undefined;
  if (text === "unreadable") return { pid };
  const { zombie, parent, group, start } = parseProcStat(text);
  const startedAt = bootedAt + Number(start) * TICK_MS;
  return zombie ? undefined : { pid, parent, group, start, startedAt, places: places[0] ? places : undefined };
}

function* listFromProc(withPlaces: boolean): Steps<Listed[]> {
  const bootedAt = Date.now() - os.uptime() * 1000;
  const seen = new Map<string, Listed | undefined>();
  // A process that ended before its turn may have left a child that the names did not include yet.
  for (let round = 0, again = true; again && round < MAX_ROUNDS; round++) {
    again = false;
    for (const name of yield* readNames("/proc")) {
      if (seen.has(name) || !/^\d+$/.test(name)) continue;
      const listed = yield* inspect(Number(name), withPlaces, bootedAt);
      seen.set(name, listed);
      again ||= !listed;
    }
  }
  return [...seen.values()].filter((listed) => listed !== undefined);
}

const TOOLS = { cwd: "/", env: { ...PS_OPTIONS.env, PATH: "/usr/sbin:/usr/bin:/bin:/sbin" }, timeout: 30_000 };
const PS_COLUMNS = ["pid", "ppid", "pgid", "stat", "lstart"].flatMap((column) => ["-o", `${column}=`]);

/** Both tools exit with 1 for harmless reasons too. A listing is believed only if it shows this process. */
export function* listWithTools(withPlaces: boolean): Steps<Listed[]> {
  const ps = yield* runProgram("ps", ["-A", ...PS_COLUMNS], TOOLS);
  const listed = new Map(parsePs(ps.stdout).map((each) => [each.pid, each]));
  if (ps.status !== 0 || !listed.has(process.pid)) throw new SysError("EIO", "run", "ps");
  if (withPlaces) {
    const lsof = yield* runProgram("lsof", ["-n", "-P", "-w", "-d", "cwd,txt", "-F", "pn"], TOOLS);
    const found = parseLsof(lsof.stdout);
    if (lsof.status > 1 || !found.has(process.pid)) throw new SysError("EIO", "run", "lsof");
    for (const [pid, places] of found) listed.set(pid, { ...listed.get(pid), pid, places });
  }
  return [...listed.values()];
}

export function parsePs(output: string): Listed[] {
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
    const places = found.get(pid) ?? [];
    places.push(...spellings(line.slice(1)));
    found.set(pid, places);
  }
  return found;
}
