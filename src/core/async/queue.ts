/** A first-come queue that anyone can leave early. Each step takes constant time, however long it is. */
export class Queue<T> {
  private readonly members = new Set<T>();
  /** One iterator for all takes: a new one would first step over everyone who was taken before. */
  private order?: Iterator<T>;

  push(member: T): void {
    this.members.add(member);
  }

  remove(member: T): void {
    this.members.delete(member);
  }

  shift(): T | undefined {
    // An iterator that has once reached the end stays there.
    if (this.members.size === 0) return undefined;
    this.order ??= this.members.values();
    const member = this.order.next().value as T;
    this.members.delete(member);
    return member;
  }
}
