// Runs a .tflite file in LiteRT.js under Node: `node run_litert.mjs MODEL < requests.json`.
// A request is {signature, fields}, and each field is a string. Prints each request's outputs as lists.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { loadAndCompile, loadLiteRt, Tensor } from "@litertjs/core";

// LiteRT.js loads its WebAssembly glue as a web worker would, so Node is given a worker's two globals.
globalThis.self = globalThis;
globalThis.importScripts = (path) => {
  const glue = new Function("require", "__dirname", "__filename", `${readFileSync(path, "utf8")}; return ModuleFactory`);
  globalThis.ModuleFactory = glue(createRequire(import.meta.url), dirname(path), path);
};
await loadLiteRt(fileURLToPath(new URL("node_modules/@litertjs/core/wasm/", import.meta.url)));
const model = await loadAndCompile(new Uint8Array(readFileSync(process.argv[2])), { accelerator: "wasm" });

const responses = [];
for (const { signature, fields } of JSON.parse(readFileSync(0, "utf8"))) {
  const runner = signature === "serving_default" ? model : model.signatures[signature];
  const inputs = {};
  for (const { name, shape } of runner.getInputDetails()) {
    const utf8 = new Uint8Array(shape[0]);
    utf8.set(new TextEncoder().encode(fields[name]).subarray(0, shape[0]));
    inputs[name] = new Tensor(utf8, [shape[0]]);
  }
  const outputs = Object.entries(await runner.run(inputs));
  responses.push(Object.fromEntries(outputs.map(([name, tensor]) => [name, [...tensor.toTypedArray()]])));
}
console.log(JSON.stringify(responses));
