// Both modules are loaded on first use: a process that only lists runs should not wait for OpenSSL to start.
let crypto: typeof import("node:crypto") | undefined;
let zlib: typeof import("node:zlib") | undefined;

/** SHA-256 in hex over the parts joined by NUL, the way taskflow derives its names. */
export function digest(...parts: (string | number)[]): string {
  crypto ??= process.getBuiltinModule("node:crypto");
  return crypto.hash("sha256", parts.join("\0"));
}

/** CRC-32. It detects accidents, not forgeries. */
export function checksum(data: string | Uint8Array): number {
  zlib ??= process.getBuiltinModule("node:zlib");
  return zlib.crc32(data);
}

export function checksumHex(data: string | Uint8Array): string {
  return checksum(data).toString(16).padStart(8, "0");
}
