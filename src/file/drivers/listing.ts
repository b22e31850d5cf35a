// Reading a folder in pieces.

import fs from "node:fs";
import type { Listing, Native } from "../sys/index.js";

export function readNames(listing: Listing, count: number): Native<string[]> {
  const options = { bufferSize: Math.max(1, count) };
  const names: string[] = [];
  const take = (entry: fs.Dirent | null): boolean => entry !== null && names.push(entry.name) < count;
  const hasEnded = (): boolean => count === 0 || names.length < count;
  return {
    slow: true,
    inPlace() {
      listing.handle ??= fs.opendirSync(listing.path, options);
      const folder = listing.handle as fs.Dir;
      try {
        while (count > 0 && take(folder.readSync()));
        return names;
      } finally {
        if (hasEnded()) folder.closeSync();
      }
    },
    async inPool() {
      listing.handle ??= await fs.promises.opendir(listing.path, options);
      const folder = listing.handle as fs.Dir;
      try {
        while (count > 0 && take(await folder.read()));
        return names;
      } finally {
        if (hasEnded()) await folder.close();
      }
    },
  };
}
