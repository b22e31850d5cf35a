// Finding out whether a write whose answer was lost took effect.
//
// 1. A write takes a commit token: the name of a row in `receipts` that no other write is using, and the row's next number.
// 2. The last thing that it does before its commit is to sign that row. Signing a void row fails the write.
// 3. If the answer is lost, the writer voids the row from another connection, and reads the number in it.
//
// Voiding and signing both lock the row. So either the number is the commit token's, and the write has committed, or it never
// will, not even if its packets are still on their way. Only then is it sent again.

import { nodeCrypto } from "../../core/data/hash.js";
import type { Sql } from "./connection.js";

export interface CommitToken {
  readonly writer: string;
  readonly number: number;
  /** Whether the statement that commits may have left this process. */
  sent: boolean;
}

export class CommitTokens {
  private readonly free: CommitToken[] = [];
  /** Writes that were reported as unknown. They are voided before the next call, so that none can land after it. */
  readonly unknown = new Set<CommitToken>();

  constructor(private readonly schema: string) {}

  take(): CommitToken {
    const { writer = nodeCrypto().randomUUID(), number = 0 } = this.free.pop() ?? {};
    return { writer, number: number + 1, sent: false };
  }

  giveBack(token: CommitToken): void {
    this.free.push(token);
  }

  async settleUnknown(sql: Sql): Promise<void> {
    for (const token of this.unknown) await this.settle(sql, token);
  }

  /** The write's answer if it has committed. Undefined if it never will. */
  async settle(sql: Sql, token: CommitToken): Promise<string | undefined> {
    const [receipt] = await sql<[string, string]>(
      `INSERT INTO ${this.schema}.receipts (writer, number, answer, void) VALUES ($1, 0, '', true)
       ON CONFLICT (writer) DO UPDATE SET void = true, signed_at = now() RETURNING number, answer`,
      [token.writer],
    );
    this.unknown.delete(token);
    return Number(receipt?.[0]) === token.number ? receipt?.[1] : undefined;
  }
}
