// The user's name, home folder and files, for finding what psql would find.

import fs from "node:fs";
import os from "node:os";
import { errnoOf, isAbsence } from "./errno.js";

/** Undefined for a uid without an account, as in many containers. */
export function accountName(): string | undefined {
  try {
    return os.userInfo().username;
  } catch (error) {
    if (errnoOf(error) === "ERR_SYSTEM_ERROR") return undefined;
    throw error;
  }
}

export function homeFolder(): string | undefined {
  return process.env.HOME || (accountName() === undefined ? undefined : os.userInfo().homedir);
}

/** False also if a folder on the way is closed to this user. */
export const exists = (file: string): boolean => fs.existsSync(file);

export const readFile = (file: string): Buffer => fs.readFileSync(file);

/** Whether this is a regular file that only its owner can use. Windows has no such modes. */
export function isPrivateFile(file: string): boolean {
  try {
    const stats = fs.statSync(file);
    return stats.isFile() && (process.platform === "win32" || (stats.mode & 0o077) === 0);
  } catch (error) {
    if (isAbsence(error)) return false;
    throw error;
  }
}
