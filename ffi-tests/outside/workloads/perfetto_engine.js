// Runs Perfetto's trace processor, as its web page has it, on the RPC messages on stdin. The replies go to stdout.
// Usage: node perfetto_engine.js FOLDER, where FOLDER has engine_bundle.js and its wasm files.
const fs = require("fs");
const path = require("path");

const folder = process.argv[2];
const requests = new Uint8Array(fs.readFileSync(0));

// The bundle expects to be a web worker.
globalThis.self = globalThis;
globalThis.location = { href: "file:///engine_bundle.js" };
globalThis.WorkerGlobalScope = globalThis.importScripts = function () {};
globalThis.XMLHttpRequest = class {
  open(method, name) {
    this.name = name;
  }
  send() {
    this.response = fs.readFileSync(path.join(folder, path.basename(this.name)));
  }
};
console.warn = () => {};
const node = process;
delete globalThis.process;
require("vm").runInThisContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"));
globalThis.process = node;

setTimeout(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  self.onmessage({ data: port });
  port.onmessage({ data: requests });
});
