// The page as the browser gets it.

import { createHash } from "node:crypto";
import { POLICY, respond } from "./responses.js";

/** The bundler fills these in from page/. */
declare const PAGE_SCRIPT: string;
declare const PAGE_STYLE: string;
const [script, style] = [PAGE_SCRIPT, PAGE_STYLE];

const ICON = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path d="M2 3.5h6M5 8h7M9 12.5h5" stroke="#5b6cf0" stroke-width="3" stroke-linecap="round"/></svg>`;

const sourceOf = (text: string): string => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;

/** One document that holds its script and its style, and so works at any path. */
export function page(): Response {
  const html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>runstore</title>
<link rel="icon" href="data:image/svg+xml,${encodeURIComponent(ICON)}">
<style>${style}</style>
<body><noscript>The dashboard needs JavaScript.</noscript><script type="module">${script}</script></body>
</html>`;
  const allowed = `script-src ${sourceOf(script)}; style-src ${sourceOf(style)}; connect-src 'self'; img-src data:`;
  return respond(html, {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": `${POLICY}; ${allowed}; require-trusted-types-for 'script'`,
  });
}
