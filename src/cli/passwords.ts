/**
 * Messages repeat what was typed, which may be a database's address in the wrong place. A password may hold any
 * character, so all up to the last `@`, or to the end of the line, is hidden.
 */
export function hidePasswords(text: string): string {
  return text.replace(/(:\/+[^:/\s]*:).*@/s, "$1***@").replace(/(password\s*=).*/is, "$1***");
}
