// The ways to a server that a URL allows, in the order in which libpq tries them.

import { exists } from "../../os/account.js";
import { type Keywords, refused } from "./keywords.js";
import { tlsAttempts } from "./tls.js";

export interface Server {
  /** What the certificate and the password file are matched against. */
  readonly name: string;
  /** A host's name, an IP address, or the folder of a Unix socket. */
  readonly address: string;
  readonly port: number;
}

export interface Route extends Server {
  readonly tls: boolean;
  /** The `target_session_attrs` that the session must have. */
  readonly wanted: string;
}

const DEFAULT_PORT = "5432";
/** libpq's is fixed when it is built. These are the choices of Linux distributions and of PostgreSQL itself. */
const DEFAULT_SOCKET_FOLDER = process.platform === "linux" ? "/var/run/postgresql" : "/tmp";

const isSocket = ({ address }: Server): boolean => address.startsWith("/");

function serverOf(host: string | undefined, hostaddr: string | undefined, portText: string | undefined): Server {
  const port = Number(portText || DEFAULT_PORT);
  if (!/^[\d\s]*$/.test(portText ?? "") || !(port >= 1 && port <= 65_535)) throw refused("port must be 1 to 65535");
  if (hostaddr) {
    if (!process.getBuiltinModule("node:net").isIP(hostaddr)) throw refused("hostaddr must be an IP address");
    return { name: host || hostaddr, address: hostaddr, port };
  }
  if (!host) {
    const hasSocket = exists(`${DEFAULT_SOCKET_FOLDER}/.s.PGSQL.${port}`);
    return { name: "localhost", address: hasSocket ? DEFAULT_SOCKET_FOLDER : "localhost", port };
  }
  if (/^(@|[a-z]:[\\/])/i.test(host)) throw refused("host names an abstract or Windows socket, which is not supported");
  return { name: host === DEFAULT_SOCKET_FOLDER ? "localhost" : host, address: host, port };
}

function serversOf({ host, hostaddr, port, load_balance_hosts }: Keywords): Server[] {
  const [hosts, addresses, ports = [""]] = [host, hostaddr, port].map((list) => list?.split(","));
  const listed = addresses ?? hosts ?? [""];
  if ((hosts && hosts.length !== listed.length) || (ports.length > 1 && ports.length !== listed.length)) {
    throw refused("with several hosts, the lists in host, hostaddr and port must be of one length");
  }
  const servers = listed.map((_, at) => serverOf(hosts?.[at], addresses?.[at], ports[at] ?? ports[0]));
  if (load_balance_hosts !== "random") return servers;
  const drawn = servers.map((server) => ({ server, rank: Math.random() }));
  return drawn.sort((a, b) => a.rank - b.rank).map(({ server }) => server);
}

/** One list for each server to try, with its attempts with and without TLS. */
export function routesOf(keywords: Keywords): Route[][] {
  const servers = serversOf(keywords);
  if (keywords.requirepeer && servers.some(isSocket)) {
    throw refused("requirepeer is not supported, since Node cannot tell who listens on a Unix socket");
  }
  const attempts = tlsAttempts(keywords);
  const { target_session_attrs: target = "any" } = keywords;
  const rounds = target === "prefer-standby" ? ["standby", "any"] : [target];
  return rounds.flatMap((wanted) =>
    servers.map((server) => (isSocket(server) ? [false] : attempts).map((tls) => ({ ...server, tls, wanted }))),
  );
}
