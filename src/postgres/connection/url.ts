// A postgres:// URL as people write it for psql.
import { RunStoreError } from "../../core/index.js";

/** No message quotes the URL, since any part of a malformed one may be the password. */
export function checkUrl(text: string): string {
  const url = text.trim();
  const rest = /^postgres(?:ql)?:\/\/[^/?#]*(.*)$/is.exec(url)?.[1];
  if (rest === undefined) throw new RunStoreError("INVALID_ARGUMENT", "the URL must start with postgres://");
  if (/#|^[^=]*@/.test(rest) || !URL.canParse(url.replace("@/", "@host/"))) {
    const message = "the URL is malformed; check its port, and write / ? # @ in a password as %2F %3F %23 %40";
    throw new RunStoreError("INVALID_ARGUMENT", message);
  }
  return withLibpqSslMode(url);
}

/**
 * `pg` takes every mode for `verify-full` unless it is told to follow libpq. It is left to do so for a mode that libpq
 * lacks, and for `verify-ca` without an authority, which it would refuse.
 */
function withLibpqSslMode(url: string): string {
  const [, query] = /\?(.*)$/s.exec(url) ?? [];
  const given = new URLSearchParams(query);
  const isSet = ["sslmode", "ssl", "sslrootcert"].some((name) => given.has(name));
  const mode = given.getAll("sslmode").at(-1) ?? (isSet ? undefined : process.env.PGSSLMODE);
  const isWeaker = /^(allow|prefer|require)$/.test(mode ?? "") || (mode === "verify-ca" && given.has("sslrootcert"));
  if (!isWeaker || given.has("uselibpqcompat")) return url;
  // `pg` has no "allow". Of two values it takes the last.
  return `${url}${query === undefined ? "?" : "&"}uselibpqcompat=true&sslmode=${mode === "allow" ? "prefer" : mode}`;
}

export function secretsOf({ connectionString, password }: Record<string, unknown>): string[] {
  const url = typeof connectionString === "string" ? connectionString : "";
  const written = [/^[^/]*\/\/[^:/]*:([^/]*)@/.exec(url)?.[1], /[?&]password=([^&]*)/.exec(url)?.[1]];
  const { unescape: decode } = process.getBuiltinModule("node:querystring");
  const all = [...written, ...written.map((text) => text && decode(text)), password, process.env.PGPASSWORD];
  return all.filter((secret): secret is string => typeof secret === "string" && secret !== "");
}
