// Every connection keyword of libpq up to version 18, with its variable. Each is followed, is harmless, or is refused.

import { quote } from "../../core/errors.js";
import { RunStoreError } from "../../core/index.js";
import { parseUrl } from "./url.js";

interface Rule {
  readonly variable?: string;
  /** The values that work here. Without it, all do. */
  readonly values?: readonly string[] | { readonly pattern: RegExp; readonly words: string };
  /** What to do about any other value. */
  readonly advice?: string;
}

const INTEGER = { pattern: /^\s*[+-]?\d+\s*$/, words: "a whole number" };
const TLS_VERSION = { pattern: /^TLSv1(\.[123])?$/i, words: "TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3" };
const METHOD = "(password|md5|gss|sspi|scram-sha-256|oauth|none)";
const METHODS = {
  pattern: new RegExp(`^(${METHOD}(,${METHOD})*|!${METHOD}(,!${METHOD})*)$`),
  words: 'a list of login methods, with "!" before all or before none',
};

const FOLLOWED = {
  host: { variable: "PGHOST" },
  hostaddr: { variable: "PGHOSTADDR" },
  port: { variable: "PGPORT" },
  dbname: { variable: "PGDATABASE" },
  user: { variable: "PGUSER" },
  password: { variable: "PGPASSWORD" },
  passfile: { variable: "PGPASSFILE" },
  options: { variable: "PGOPTIONS" },
  application_name: { variable: "PGAPPNAME" },
  fallback_application_name: {},
  connect_timeout: { variable: "PGCONNECT_TIMEOUT", values: INTEGER },
  keepalives: { values: INTEGER },
  keepalives_idle: { values: INTEGER },
  target_session_attrs: {
    variable: "PGTARGETSESSIONATTRS",
    values: ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"],
  },
  load_balance_hosts: { variable: "PGLOADBALANCEHOSTS", values: ["disable", "random"] },
  channel_binding: { variable: "PGCHANNELBINDING", values: ["disable", "prefer", "require"] },
  require_auth: { variable: "PGREQUIREAUTH", values: METHODS },
  requirepeer: { variable: "PGREQUIREPEER" },
  // "no-verify" is what `pg` calls "require".
  sslmode: {
    variable: "PGSSLMODE",
    values: ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify"],
  },
  ssl: { values: ["true"], advice: "use sslmode" },
  requiressl: { variable: "PGREQUIRESSL", values: ["0", "1"] },
  sslnegotiation: { variable: "PGSSLNEGOTIATION", values: ["postgres", "direct"] },
  sslrootcert: { variable: "PGSSLROOTCERT" },
  sslcrl: { variable: "PGSSLCRL" },
  sslcert: { variable: "PGSSLCERT" },
  sslkey: { variable: "PGSSLKEY" },
  sslpassword: {},
  sslcertmode: { variable: "PGSSLCERTMODE", values: ["disable", "allow"] },
  ssl_min_protocol_version: { variable: "PGSSLMINPROTOCOLVERSION", values: TLS_VERSION },
  ssl_max_protocol_version: { variable: "PGSSLMAXPROTOCOLVERSION", values: TLS_VERSION },
  // `pg` adds these three.
  statement_timeout: { values: INTEGER },
  lock_timeout: { values: INTEGER },
  idle_in_transaction_session_timeout: { values: INTEGER },
} satisfies Record<string, Rule>;

/** These change nothing that a store does. Their other values would, and are refused. */
const HARMLESS: Record<string, Rule> = {
  // The store's text is always UTF-8, and no server since version 14 compresses.
  client_encoding: {},
  sslcompression: {},
  // Node cannot set these. Each call's own time limit ends a silent connection.
  keepalives_interval: { values: INTEGER },
  keepalives_count: { values: INTEGER },
  tcp_user_timeout: { values: INTEGER },
  // A server that asks for Kerberos is refused at login.
  gssencmode: { variable: "PGGSSENCMODE", values: ["disable", "prefer"] },
  krbsrvname: {},
  gsslib: {},
  gssdelegation: {},
  sslsni: { variable: "PGSSLSNI", values: ["1"] },
  replication: { values: { pattern: /^(false|off|no|0)$/i, words: "off" } },
  min_protocol_version: { variable: "PGMINPROTOCOLVERSION", values: ["3.0"] },
  max_protocol_version: { variable: "PGMAXPROTOCOLVERSION", values: ["3.0", "3.2", "latest"] },
  // Hosted providers put these into their URLs for other clients, such as Prisma.
  schema: { values: ["public"], advice: "the store's schema is named by the option `schema`" },
  pgbouncer: {},
  connection_limit: {},
  pool_timeout: {},
  supa: {},
  workaround: {},
  uselibpqcompat: { values: ["true"] },
};

const REFUSED: Record<string, Rule> = {
  service: { variable: "PGSERVICE", values: [], advice: "put the service's settings into the URL" },
  sslcrldir: { variable: "PGSSLCRLDIR", values: [], advice: "join the lists into one file, and name it in sslcrl" },
  sslkeylogfile: { values: [], advice: "start Node with --tls-keylog" },
  scram_client_key: { values: [] },
  scram_server_key: { values: [] },
  oauth_issuer: { values: [] },
  oauth_client_id: { values: [] },
  oauth_client_secret: { values: [] },
  oauth_scope: { values: [] },
};

const RULES = new Map<string, Rule>(Object.entries({ ...FOLLOWED, ...HARMLESS, ...REFUSED }));

/** An empty value counts as none. */
export type Keywords = { readonly [Name in keyof typeof FOLLOWED]?: string };

export const refused = (message: string): RunStoreError => new RunStoreError("INVALID_ARGUMENT", message);

/** No message shows the value, which may be a secret. */
function check(name: string, value: string, { values, advice }: Rule): void {
  if (!values || ("pattern" in values ? values.pattern.test(value) : values.includes(value))) return;
  const wanted = "pattern" in values ? values.words : values.join(" or ");
  const problem = wanted ? `is supported only as ${wanted}` : "is not supported";
  throw refused(`${name} ${problem}${advice ? `; ${advice}` : ""}`);
}

/** The `sslmode` that the URL's other keywords stand for, if any. It comes before PGSSLMODE. */
function impliedSslMode(url: Map<string, string>, variable: string | undefined): string | undefined {
  const mode = url.get("sslmode");
  if (url.get("ssl") === "true" || url.get("requiressl") === "1") {
    // For `pg`, and so for most who write it, ssl=true checks the certificate.
    if (!mode) return url.has("ssl") ? "verify-full" : "require";
    return mode.startsWith("verify") ? mode : "require";
  }
  // libpq would go on in plain text with a server that fails the check for which the URL names an authority.
  return !mode && !variable && url.get("sslrootcert") ? "verify-full" : undefined;
}

/** What the URL sets, and for each keyword that it leaves out, what the environment does. */
export function readKeywords(text: string): Keywords {
  const url = parseUrl(text);
  for (const keyword of url.keys()) {
    if (!RULES.has(keyword)) throw refused(`the URL has the parameter ${quote(keyword)}, which psql does not know`);
  }
  const keywords: Record<string, string> = {};
  for (const [keyword, rule] of RULES) {
    const value = url.get(keyword) ?? (rule.variable && process.env[rule.variable]);
    if (!value) continue;
    check(url.has(keyword) ? `${keyword} in the URL` : `${rule.variable} (${keyword})`, value, rule);
    keywords[keyword] = value;
  }
  const sslmode = impliedSslMode(url, process.env.PGSSLMODE);
  return sslmode ? { ...keywords, sslmode } : keywords;
}
