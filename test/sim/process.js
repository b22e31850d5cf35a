// One thread of one process: its identity, its descriptors, and the tasks on its event loop.
import { dice } from "./dice.js";
import { Task } from "./task.js";

export class Process {
  /** "alive", "zombie" or "gone". */
  state = "alive";
  descriptors = new Map();
  held = new Set();
  queues = new Map();
  /** The blocking task that has the thread to itself. */
  blockedBy = undefined;
  /** The monotonic time until which it is stopped. */
  resumeAt = 0;

  /**
   * `blocking` is the default for its tasks. Another `host` or `pidNamespace` puts it out of the others' reach.
   * A `hidden` process answers probes with "unknown". Schedules never kill or fail a `spared` one.
   * `parent` is a process, whose `group` it joins unless given its own; `exe` is the path of its executable.
   * A `sandboxed` one may run neither `ps` nor PowerShell.
   * It outlives the signals in `survives`.
   */
  constructor(world, options = {}, leader = undefined) {
    const { blocking = false, host = "here", pidNamespace = "pid:[1]", hidden = false, spared = false } = options;
    const serial = ++world.lastSerial;
    Object.assign(this, { world, options, blocking, host, pidNamespace, hidden, spared, leader: leader ?? this });
    this.pid = leader?.pid ?? options.pid ?? world.freePid(this);
    this.name = options.name ?? `p${serial}`;
    // Its own, so that its tokens are the same in whatever order the processes run.
    this.roll = dice(world.options.seed + Math.imul(serial, 0x2545f491));
    this.cwd = world.disk.folder(options.cwd ?? "/");
    this.parent = options.parent;
    this.group = options.group ?? this.parent?.group ?? this.pid;
    this.startTicks = leader?.startTicks ?? String(serial);
    this.startedAtMonotonic = leader?.startedAtMonotonic ?? world.monotonic;
    this.startedAt = leader?.startedAt ?? Math.floor(world.now());
    const { platform } = world.options;
    const identity = { pid: this.pid, host, thread: leader ? 10_000 + serial : 0 };
    const boot = `${host} boot ${world.boots}`;
    if (platform === "linux") {
      Object.assign(identity, { boot, pidNamespace, start: this.startTicks, thread: identity.thread || this.pid });
    } else identity.startedAt = this.startedAt;
    const self = { identity, platform, uid: 1000, bootId: boot, held: this.held };
    this.identity = identity;
    this.selves = { blocking: { ...self, blocking: true }, waiting: { ...self, blocking: false } };
    world.processes.push(this);
  }

  /** Another thread of this process. Killing it ends that thread alone. */
  worker(options = {}) {
    return new Process(this.world, { ...this.options, name: undefined, ...options }, this.leader);
  }

  /** Adds a task, which does nothing until it is scheduled. */
  start(op, { blocking = this.blocking } = {}) {
    return new Task(this, op, { blocking });
  }

  /** Runs `op` to its end while other processes stand still. Gives its value or throws its error. */
  run(op, options) {
    const task = this.start(op, options).finish();
    if (task.state === "failed") throw task.error;
    return task.value;
  }

  sharesPidsWith(other) {
    const hasNamespaces = this.world.options.platform === "linux";
    return this.host === other.host && (!hasNamespaces || this.pidNamespace === other.pidNamespace);
  }

  /** No `finally` block runs. `how` is "gone", "zombie", or "replaced" if a stranger gets the pid at once. */
  kill(how = "gone") {
    const { world } = this;
    const isLeader = this.leader === this;
    for (const thread of world.living().filter((each) => each === this || each.leader === this)) {
      // Only Linux and `ps` can tell a zombie, and Windows has none.
      thread.state = how === "zombie" && thread === this && isLeader && !world.isWindows ? "zombie" : "gone";
      for (const fd of [...thread.descriptors.keys()]) thread.closeDescriptor({ fd });
      for (const task of world.tasks.filter((each) => each.process === thread)) task.end("killed");
      world.timers = world.timers.filter((timer) => timer.process !== thread);
    }
    world.note(`${this.name} is killed (${how})`);
    if (how !== "replaced" || !isLeader) return;
    // No process ends and passes its pid on within the millisecond of its last call.
    world.monotonic += 1;
    world.spawn({ host: this.host, pidNamespace: this.pidNamespace, pid: this.pid });
  }

  /** Takes the lowest free number, so that a descriptor used after its close can reach another file. */
  openDescriptor(node, mode, path) {
    let fd = 3;
    while (this.descriptors.has(fd)) fd++;
    this.descriptors.set(fd, { node, mode, path, position: 0 });
    node.opened++;
    return fd;
  }

  descriptorOf({ fd, path }) {
    const descriptor = this.descriptors.get(fd);
    if (descriptor) return descriptor;
    throw new Error(`${this.name} used the descriptor of ${path} after closing it`);
  }

  closeDescriptor(file) {
    const { node } = this.descriptorOf(file);
    this.descriptors.delete(file.fd);
    node.opened--;
    this.world.disk.freeIfUnused(node);
  }
}
