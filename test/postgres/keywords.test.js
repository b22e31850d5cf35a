// How a URL and the environment are read. Nothing here connects.
import fs from "node:fs";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { readKeywords } from "../../src/postgres/connection/keywords.js";
import { routesOf } from "../../src/postgres/connection/routes.js";
import { parseUrl } from "../../src/postgres/connection/url.js";

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (name.startsWith("PG")) vi.stubEnv(name, undefined);
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const routes = (url) => routesOf(readKeywords(url));
const addresses = (url) => routes(url).map(([{ address, port }]) => `${address} ${port}`);

test.each([
  ["postgresql://", {}],
  [
    "postgres://u%40srv:p%2F%3F%23%40@h:1/a%2Fb%3F",
    { user: "u@srv", password: "p/?#@", host: "h", port: "1", dbname: "a/b?" },
  ],
  ["postgres://u:a:b+c 100%@h", { user: "u", password: "a:b+c 100%", host: "h" }],
  ["postgres://h?password=a+b%C3%A9&user=me@home", { host: "h", password: "a+bé", user: "me@home" }],
  ["postgres://[::1]:1,b,:3/", { host: "::1,b,", port: "1,,3" }],
  ["postgres://%2Frun%2Fpg/db", { host: "/run/pg", dbname: "db" }],
  ["postgres://u@/db?host=/cloudsql/a:b:c", { user: "u", dbname: "db", host: "/cloudsql/a:b:c" }],
  ["postgres://h/one?dbname=two&dbname=three&", { host: "h", dbname: "three" }],
  ["postgres://?options=-c+a%3D1+-c+b%3D2", { options: "-c a=1 -c b=2" }],
  ["postgres://?options=-c%20timezone%3DUTC+1", { options: "-c timezone=UTC+1" }],
])("%s is read as by libpq", (url, keywords) => {
  expect(Object.fromEntries(parseUrl(url))).toEqual(keywords);
});

test("the URL comes before the environment, even with an empty value", () => {
  vi.stubEnv("PGHOST", "other");
  vi.stubEnv("PGPORT", "7");
  vi.stubEnv("PGSERVICE", "");
  vi.stubEnv("PGAPPNAME", "app");
  expect(readKeywords("postgres://h?application_name=")).toEqual({ host: "h", port: "7" });
  expect(addresses("postgres://a,b:2")).toEqual(["a 5432", "b 2"]);
  expect(addresses("postgres://?host=a,b")).toEqual(["a 7", "b 7"]);
});

test("without a host, the server's socket is used where there is one", () => {
  vi.spyOn(fs, "existsSync").mockImplementation((file) => file.endsWith("/.s.PGSQL.1"));
  expect(routes("postgres://:1")).toMatchObject([[{ name: "localhost", address: expect.stringMatching(/^\//) }]]);
  expect(addresses("postgres://:2")).toEqual(["localhost 2"]);
});

test("load_balance_hosts=random tries every host, in an order that varies", () => {
  const orders = Array.from({ length: 60 }, () => addresses("postgres://a:1,b:2?load_balance_hosts=random").join());
  expect(new Set(orders)).toEqual(new Set(["a 1,b 2", "b 2,a 1"]));
});

test.each([
  ["service=main", "PGSERVICE"],
  ["gssencmode=require", "PGGSSENCMODE"],
  ["sslcrldir=/lists", "PGSSLCRLDIR"],
  ["sslsni=0", "PGSSLSNI"],
  ["sslcertmode=require", "PGSSLCERTMODE"],
  ["min_protocol_version=3.2", "PGMINPROTOCOLVERSION"],
  ["sslmode=Require", "PGSSLMODE"],
  ["channel_binding=required", "PGCHANNELBINDING"],
  ["require_auth=md5,!none", "PGREQUIREAUTH"],
  ["target_session_attrs=master", "PGTARGETSESSIONATTRS"],
  ["ssl_min_protocol_version=1.3", "PGSSLMINPROTOCOLVERSION"],
  ["connect_timeout=5s", "PGCONNECT_TIMEOUT"],
])("%s is refused by name, in the URL and as %s", (parameter, variable) => {
  const [keyword, value] = parameter.split("=");
  expect(() => routes(`postgres://h?${parameter}`)).toThrow(`${keyword} in the URL`);
  vi.stubEnv(variable, value);
  expect(() => routes("postgres://h")).toThrow(variable);
});

test.each([
  "sslMode=require",
  "sslaccept=strict",
  "constructor=1",
  "ssl=false",
  "schema=runs",
  "replication=database",
  "oauth_client_secret=x",
  "scram_client_key=x",
  "sslkeylogfile=x",
  "requirepeer=postgres&host=/run/pg",
  "sslrootcert=system&sslmode=require",
  "sslnegotiation=direct",
  "hostaddr=name",
  "host=@abstract",
  "port=1,2",
  "port=65536",
  "port=0x10",
])("%s is refused by name", (query) => {
  expect(() => routes(`postgres://h?${query}`)).toThrow(query.split("=")[0]);
});
