// Holds a login to `channel_binding` and `require_auth`. `pg` on its own answers whatever the server asks for.

import { RunStoreError } from "../../core/index.js";
import type { DriverClient } from "./driver.js";
import type { Keywords } from "./keywords.js";

export const denied = (message: string): RunStoreError => new RunStoreError("PERMISSION_DENIED", message);

export class Authentication {
  /** What the server has asked for, by the names of `require_auth`. */
  private method = "none";
  private isBound = false;
  private isServerProven = false;

  constructor(
    private readonly keywords: Keywords,
    private readonly canBind: boolean,
  ) {}

  /** Call before connecting, so that these listeners run before those of `pg`. */
  watch(connection: DriverClient["connection"]): void {
    const asked = (method: string, mechanisms: readonly string[] = []): void => {
      this.method = method;
      this.isBound = this.canBind && mechanisms.includes("SCRAM-SHA-256-PLUS");
      const refusal = this.refusal();
      // At once, so that `pg` cannot send the password or anything made from it.
      if (refusal) connection.stream.destroy(refusal);
    };
    connection.on("authenticationCleartextPassword", () => asked("password"));
    connection.on("authenticationMD5Password", () => asked("md5"));
    connection.on("authenticationSASL", ({ mechanisms }) => asked("scram-sha-256", mechanisms));
    // `pg` fails the login if the signature in this message is wrong, but not if the message never comes.
    connection.on("authenticationSASLFinal", () => (this.isServerProven = true));
  }

  /** Call once the server has let the client in, which it may do without asking for anything. */
  checkOutcome(): void {
    const refusal = this.refusal();
    if (refusal) throw refusal;
    if (this.method === "scram-sha-256" && !this.isServerProven) {
      throw denied("the server ended the SCRAM login without proving that it knows the password");
    }
  }

  private refusal(): RunStoreError | undefined {
    const { method } = this;
    const { channel_binding, require_auth } = this.keywords;
    if (channel_binding === "require" && !this.isBound) {
      return denied(`channel_binding=require needs a SCRAM login that is bound to TLS; this one is ${method}, unbound`);
    }
    if (require_auth === undefined) return undefined;
    const isListed = require_auth.replaceAll("!", "").split(",").includes(method);
    const isAllowed = require_auth.startsWith("!") ? !isListed : isListed;
    return isAllowed ? undefined : denied(`require_auth=${require_auth} does not allow the login method ${method}`);
  }
}
