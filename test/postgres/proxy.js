// A relay on loopback between a store and the test's server, which fails in the ways that a network does.
import { once } from "node:events";
import net from "node:net";
import { onTestFinished } from "vitest";
import { PG_URL } from "../support/postgres.js";

/** How the message starts by which the server says that it is ready for the next statement. */
const READY = "Z\0\0\0\x05";

export async function startProxy(target = PG_URL) {
  const url = new URL(target);
  const server = { host: url.hostname, port: Number(url.port || 5432) };
  const sockets = new Set();
  let trap;

  const proxy = {
    /** `up`, `down` to close each new connection, or `silent` to swallow all that is sent. */
    state: "up",
    /** The last of what the server has sent. */
    heard: "",
    cutAll() {
      for (const socket of sockets) socket.destroy();
    },
    /** The next request that holds `text` is carried out, and its connection breaks in place of the answer. */
    loseAnswerTo: (text, onBreak) => new Promise((sprung) => (trap = { text, onBreak, sprung, lose: true })),
    /** The next such request breaks its sender's connection. Resolves to a function that delivers it after all. */
    delay: (text, onBreak) => new Promise((sprung) => (trap = { text, onBreak, sprung })),
  };

  function spring({ lose, onBreak, sprung }, request, client, upstream) {
    upstream.removeAllListeners("data");
    client.removeAllListeners("close");
    async function deliver() {
      upstream.write(request);
      // An error comes before the transaction has ended, so this waits for the server to be ready again.
      for (let heard = ""; !heard.includes(READY); ) heard += (await once(upstream, "data"))[0].toString("latin1");
      upstream.destroy();
    }
    (lose ? deliver() : Promise.resolve()).then(() => {
      onBreak?.();
      client.destroy();
      sprung(deliver);
    });
  }

  const listener = net.createServer({ noDelay: true }, (client) => {
    if (proxy.state === "down") return client.destroy();
    const upstream = net.connect({ ...server, noDelay: true });
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(socket);
      socket.on("error", () => socket.destroy());
      socket.on("close", () => sockets.delete(socket) && other.end());
    }
    upstream.on("data", (bytes) => {
      proxy.heard = proxy.heard.slice(-4096) + bytes.toString("latin1");
      client.write(bytes);
    });
    client.on("data", (bytes) => {
      if (proxy.state === "silent") return;
      if (!trap || !bytes.includes(trap.text)) return upstream.write(bytes);
      spring(trap, bytes, client, upstream);
      trap = undefined;
    });
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    proxy.cutAll();
    listener.close();
  });
  url.host = `127.0.0.1:${listener.address().port}`;
  return Object.assign(proxy, { url: url.href });
}
