// What libpq's TLS keywords mean, as options for Node.

import type { ConnectionOptions, SecureVersion } from "node:tls";
import { messageOf, RunStoreError } from "../../core/index.js";
import { readFile } from "../../os/account.js";
import { type Keywords, refused } from "./keywords.js";
import { readUserFile } from "./user-files.js";

/** Node reads only the first list in a file. */
const REVOCATION_LIST = /-----BEGIN X509 CRL-----[^-]*-----END X509 CRL-----/g;

function sslModeOf({ sslmode, sslrootcert, requiressl }: Keywords): string {
  if (sslmode) return sslmode;
  if (requiressl === "1") return "require";
  return sslrootcert === "system" ? "verify-full" : "prefer";
}

/** For each attempt at one server, in order: whether it uses TLS. */
export function tlsAttempts(keywords: Keywords): boolean[] {
  const mode = sslModeOf(keywords);
  const attempts = { disable: [false], allow: [false, true], prefer: [true, false] }[mode] ?? [true];
  if (keywords.sslrootcert === "system" && mode !== "verify-full") {
    throw refused("sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate");
  }
  if (keywords.sslnegotiation === "direct" && attempts.includes(false)) {
    throw refused("sslnegotiation=direct needs sslmode=require or a stricter mode");
  }
  return attempts;
}

/** Undefined stands for the authorities that Node trusts. */
function readAuthorities(keywords: Keywords): Buffer | undefined {
  if (keywords.sslrootcert !== "system") return readUserFile(keywords, "sslrootcert");
  return process.env.SSL_CERT_FILE ? readFile(process.env.SSL_CERT_FILE) : undefined;
}

const versionOf = (text?: string) => text?.toLowerCase().replace("tls", "TLS") as SecureVersion | undefined;

/** Reads the files anew for each connection, so that a renewed certificate needs no restart. */
export function tlsOptions(keywords: Keywords, hostName: string): ConnectionOptions {
  const tls = process.getBuiltinModule("node:tls");
  const mode = sslModeOf(keywords);
  const ca = readAuthorities(keywords);
  const verifies = ca !== undefined || mode.startsWith("verify");
  // A public authority signs for anyone, so without the name its signature proves nothing.
  const checksName = mode === "verify-full" || (verifies && ca === undefined);
  const lists = verifies ? readUserFile(keywords, "sslcrl") : undefined;
  const cert = keywords.sslcertmode === "disable" ? undefined : readUserFile(keywords, "sslcert");
  const key = cert && readUserFile(keywords, "sslkey");
  if (cert && !key) throw new RunStoreError("CONFIG_INVALID", "there is a client certificate, but no sslkey for it");

  const context = {
    ca,
    crl: lists?.toString().match(REVOCATION_LIST) ?? lists,
    cert,
    key,
    passphrase: keywords.sslpassword,
    minVersion: versionOf(keywords.ssl_min_protocol_version),
    maxVersion: versionOf(keywords.ssl_max_protocol_version),
  };
  try {
    return {
      secureContext: tls.createSecureContext(context),
      rejectUnauthorized: verifies,
      servername: process.getBuiltinModule("node:net").isIP(hostName) ? undefined : hostName,
      checkServerIdentity: (_, peer) => (checksName ? tls.checkServerIdentity(hostName, peer) : undefined),
    };
  } catch (error) {
    const message = `sslcert, sslkey and sslcrl must be PEM files, and sslpassword must open the key: ${messageOf(error)}`;
    throw new RunStoreError("CONFIG_INVALID", message);
  }
}
