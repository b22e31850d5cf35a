import { render } from "preact";
import { App, showShortcuts } from "./app.js";
import { takeToken } from "./client.js";
import { listenToKeys } from "./keys.js";
import { stayConnected } from "./live.js";
import { parseRoute, route } from "./route.js";

function readAddress(): void {
  takeToken();
  route.set(parseRoute());
}

readAddress();
addEventListener("hashchange", readAddress);
listenToKeys(showShortcuts);
render(<App />, document.body.appendChild(document.createElement("div")));
void stayConnected();
