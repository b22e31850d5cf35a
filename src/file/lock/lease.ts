// A holder's own view of its lease. Others may steal after a whole lease, so it stops trusting its lock after half.
import { LEASE_MS } from "../../core/index.js";
import { type Op, sys } from "../sys/index.js";

export interface Lease {
  readonly ms: number;
  /** Both clocks, since the wall clock jumps and the monotonic one stands still while the machine sleeps. */
  renewed: { readonly wall: number; readonly monotonic: number };
  /** Never cleared: a stealer that saw the lease expired may still be at work after a renewal. */
  doubted: boolean;
}

export function* beginLease(ms: number): Op<Lease> {
  return { ms, renewed: { wall: yield* sys.realNow(), monotonic: yield* sys.monotonic() }, doubted: false };
}

/**
 * Whether someone may by now have seen the lease expired. Others may use the default length of a lease, and they
 * treat a date far in the future as expired.
 */
export function* isInDoubt(lease: Lease): Op<boolean> {
  const { wall, monotonic } = lease.renewed;
  const ageMs = Math.max(Math.abs((yield* sys.realNow()) - wall), (yield* sys.monotonic()) - monotonic);
  lease.doubted ||= ageMs > Math.min(lease.ms || LEASE_MS, LEASE_MS) / 2;
  return lease.doubted;
}

export function* renew(lease: Lease, path: string): Op<void> {
  const { renewed } = yield* beginLease(lease.ms);
  yield* sys.touch(path, renewed.wall);
  if (!(yield* isInDoubt(lease))) lease.renewed = renewed;
}
