// Calls to the server. Their addresses are relative, and their types are the server's own.

import type { CHANGES, DOWNLOADS, READS } from "../api/routes.js";
import { type Params, queryOf } from "./route.js";

export type ReadName = keyof typeof READS;
export type Read<Name extends ReadName> = Awaited<ReturnType<(typeof READS)[Name]>>;
type Changed<Name extends keyof typeof CHANGES> = Awaited<ReturnType<(typeof CHANGES)[Name]>>;

/** `status` is 0 if the server could not be reached. */
export class CallError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

const TOKEN_KEY = "runstore.token";

/** Moves the token out of the address, so that a link or a screenshot does not give it away. */
export function takeToken(): void {
  const token = /^#token=([\w-]+)$/.exec(location.hash)?.[1];
  if (token === undefined) return;
  // Unlike a cookie, this storage belongs to one port.
  localStorage.setItem(TOKEN_KEY, token);
  history.replaceState(null, "", "#/");
}

async function request(api: string, params: Params, init: RequestInit): Promise<Response> {
  const headers = { "x-runstore-token": localStorage.getItem(TOKEN_KEY) ?? "none", ...init.headers };
  // The page's own address may hold a user name and password, which `fetch` refuses.
  const url = `${location.origin}${location.pathname}?${queryOf({ ...params, api })}`;
  const response = await fetch(url, { ...init, headers, redirect: "manual" }).catch(() => {
    throw new CallError(0, "UNREACHABLE", "the server does not answer");
  });
  if (response.ok) return response;
  // A host's login, or its proxy, answers in its own way.
  const status = response.type === "opaqueredirect" ? 401 : response.status;
  const { error } = await response.json().catch(() => ({}));
  throw new CallError(status, error?.code ?? "HTTP", error?.message ?? `the server answered with status ${status}`);
}

export async function read<Name extends ReadName>(
  name: Name,
  params: Params,
  signal?: AbortSignal,
): Promise<Read<Name>> {
  return (await request(name, params, { signal })).json();
}

export async function change<Name extends keyof typeof CHANGES>(
  name: Name,
  params: Params,
  body: object = {},
): Promise<Changed<Name>> {
  const init = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  return (await request(name, params, init)).json();
}

export const open = (name: keyof typeof DOWNLOADS, params: Params, signal?: AbortSignal): Promise<Response> =>
  request(name, params, { signal });

/** A plain link could not send the token. */
export async function download(name: keyof typeof DOWNLOADS, params: Params, fileName: string): Promise<void> {
  const href = URL.createObjectURL(await (await open(name, params)).blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
