// The files that libpq reads: certificates, keys and the password file.

import path from "node:path";
import { quote } from "../../core/errors.js";
import { messageOf, RunStoreError } from "../../core/index.js";
import { exists, homeFolder, isPrivateFile, readFile } from "../../os/account.js";
import type { Keywords } from "./keywords.js";

/** Below the home folder, and below %APPDATA%\postgresql on Windows. */
const DEFAULTS = {
  sslrootcert: [".postgresql/root.crt", "root.crt"],
  sslcrl: [".postgresql/root.crl", "root.crl"],
  sslcert: [".postgresql/postgresql.crt", "postgresql.crt"],
  sslkey: [".postgresql/postgresql.key", "postgresql.key"],
  passfile: [".pgpass", "pgpass.conf"],
} as const;

type FileKeyword = keyof typeof DEFAULTS;

function defaultFile(keyword: FileKeyword): string | undefined {
  const [posix, windows] = DEFAULTS[keyword];
  const [folder, ...rest] =
    process.platform === "win32" ? [process.env.APPDATA, "postgresql", windows] : [homeFolder(), posix];
  const file = folder && path.join(folder, ...rest);
  return file && exists(file) ? file : undefined;
}

/** A file that is named must be there. libpq goes on without it, and so drops the check that it was meant for. */
export function readUserFile(keywords: Keywords, keyword: FileKeyword): Buffer | undefined {
  const file = keywords[keyword] ?? defaultFile(keyword);
  try {
    return file === undefined ? undefined : readFile(file);
  } catch (error) {
    throw new RunStoreError("CONFIG_INVALID", `cannot read ${keyword} ${quote(file)}: ${messageOf(error)}`);
  }
}

const FIELD = String.raw`((?:\\.|[^\\:])*)`;
const ENTRY = new RegExp(`^${`${FIELD}:`.repeat(4)}${FIELD}`);
const withoutEscapes = (field: string): string => field.replace(/\\(.)/g, "$1");

/** The password in the first line that matches the host, port, database and user. A file that others can read is skipped. */
export function storedPassword(keywords: Keywords, wanted: readonly string[]): string | undefined {
  const file = keywords.passfile ?? defaultFile("passfile");
  if (file === undefined || !isPrivateFile(file)) return undefined;
  const text = String(readUserFile(keywords, "passfile") ?? "").replace(/^\uFEFF/, "");
  for (const line of text.split(/\r?\n/)) {
    const [, ...fields] = ENTRY.exec(line) ?? [];
    const password = fields.pop();
    const matches = fields.every((field, at) => field === "*" || withoutEscapes(field) === wanted[at]);
    if (password !== undefined && matches) return withoutEscapes(password);
  }
  return undefined;
}
