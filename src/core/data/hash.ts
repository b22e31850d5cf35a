// Both modules are loaded on first use: a process that only lists runs should not wait for OpenSSL to start.
let loadedCrypto: typeof import("node:crypto") | undefined;
let zlib: typeof import("node:zlib") | undefined;

export const nodeCrypto = (): typeof import("node:crypto") =>
  (loadedCrypto ??= process.getBuiltinModule("node:crypto"));

/** SHA-256 in hex over the parts joined by NUL, the way taskflow derives its names. */
export function digest(...parts: (string | number)[]): string {
  return nodeCrypto().hash("sha256", parts.join("\0"));
}

/** CRC-32. It detects accidents, not forgeries. */
export function checksum(data: string | Uint8Array): number {
  zlib ??= process.getBuiltinModule("node:zlib");
  return zlib.crc32(data);
}

export function checksumHex(data: string | Uint8Array): string {
  const sum = checksum(data);
  // In halves, because V8 is several times slower to spell a number of over 31 bits.
  return (sum >>> 16).toString(16).padStart(4, "0") + (sum & 0xffff).toString(16).padStart(4, "0");
}

/** Safe in any name. JSON's escapes keep lone surrogates apart. */
export const hashOfText = (...texts: string[]): string => digest(JSON.stringify(texts)).slice(0, 32);

/** FNV-1a. For a short text it takes a fraction of the time that calling `checksum` does. */
export function quickHash(text: string): number {
  let hash = 0x811c9dc5 | 0;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash;
}
