// A postgres:// URL, read by the rules of libpq, the library behind psql.
//
// The parser of `pg` reads some URLs differently: it takes "+" for a space, leaves "%2F" in a database's name, and knows
// only one host. No message here quotes the URL, since any part of a malformed one may be the password.

import { RunStoreError } from "../../core/index.js";

const PARTS = /^postgres(?:ql)?:\/\/(?:([^:/?]*)(?::([^/?]*))?@)?([^/?@]*)(?:\/([^?]*))?(?:\?(.*))?$/is;
const HOST_AND_PORT = /^(?:\[([^\]]+)\]|([^:[\]]*))(?::(\d*))?$/;

function malformed(): RunStoreError {
  const message = "the URL is malformed; check its port, and write / ? # @ & % in a value as %2F %3F %23 %40 %26 %25";
  return new RunStoreError("INVALID_ARGUMENT", message);
}

/** A "%" that starts no escape stands for itself. */
function decode(text: string): string {
  if (text.includes("%00")) throw malformed();
  try {
    return text.replace(/(%[0-9a-f]{2})+/gi, decodeURIComponent);
  } catch {
    throw malformed();
  }
}

function parseParameter(text: string): [string, string] {
  const [, keyword, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (keyword === undefined || value === undefined) throw malformed();
  // URLSearchParams writes a space as "+". No server accepts "-c+", so there it can mean nothing else.
  const isFormEncoded = keyword === "options" && value.startsWith("-c+");
  return [decode(keyword), decode(isFormEncoded ? value.replaceAll("+", " ") : value)];
}

/** The keywords that a URL sets. Several hosts and their ports are lists with commas. */
export function parseUrl(text: string): Map<string, string> {
  const url = text.trim();
  if (!/^postgres(ql)?:\/\//i.test(url)) {
    throw new RunStoreError("INVALID_ARGUMENT", "the URL must start with postgres://");
  }
  const [isWhole, user, password, hosts = "", dbname = "", query = ""] = PARTS.exec(url) ?? [];
  // An "@" after the host shows that a "/" or "?" in the password has been taken for the host's end.
  if (!isWhole || /[#\0]/.test(url) || dbname.includes("@") || /(^|&)[^=]*@/.test(query)) throw malformed();

  const addresses = hosts.split(",").map((each) => {
    const [isAddress, bracketed, name, port = ""] = HOST_AND_PORT.exec(each) ?? [];
    if (isAddress === undefined) throw malformed();
    return { host: bracketed ?? name, port };
  });
  const host = addresses.map((address) => address.host).join();
  const port = addresses.map((address) => address.port).join();

  const keywords = new Map<string, string>();
  for (const [keyword, value] of Object.entries({ user, password, host, port, dbname })) {
    if (value) keywords.set(keyword, decode(value));
  }
  for (const parameter of query.split("&")) {
    if (parameter !== "") keywords.set(...parseParameter(parameter));
  }
  return keywords;
}

/** What no message may show. The URL may be that of a caller's pool, so it need not be one that `parseUrl` accepts. */
export function secretsOf({ connectionString, password }: Record<string, unknown>): string[] {
  const url = typeof connectionString === "string" ? connectionString : "";
  const inQuery = [...url.matchAll(/[?&](?:ssl)?password=([^&\s]*)/g)].map((match) => match[1]);
  const written = [/^[^/]*\/\/[^:/]*:([^/]*)@/.exec(url)?.[1], ...inQuery];
  const { unescape: decodeLoosely } = process.getBuiltinModule("node:querystring");
  const all = [...written, ...written.map((text) => text && decodeLoosely(text)), password, process.env.PGPASSWORD];
  return all.filter((secret): secret is string => typeof secret === "string" && secret !== "");
}
