// Runs JavaScript cells in one lasting context, as a notebook does, on Node.js 18 or later.
// guest/agent/cells/cells.h describes the conversation with the agent.
//
// Cells go through V8's own REPL mode, by way of an inspector session inside this process. That
// gives top-level await, the last expression's value, and `let` and `const` that can be declared
// again, with no parser here, and with true lines and columns.
"use strict";

const inspector = require("node:inspector");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const util = require("node:util");
const vm = require("node:vm");

const CONTROL_FD = 3;
const OBJECT_GROUP = "cell";
const LONGEST_ERROR_TEXT = 64 * 1024; // an error that is too long to pass on would look like success
const IMPORT_STAND_IN = "$mport"; // as long as the keyword, so that columns stay true
const BRIDGE = Symbol.for("hutch.bridge");
const JUPYTER_DISPLAY = Symbol.for("Jupyter.display");
const REPR_METHODS = {
  _repr_html_: "text/html",
  _repr_markdown_: "text/markdown",
  _repr_latex_: "text/latex",
  _repr_svg_: "image/svg+xml",
  _repr_png_: "image/png",
  _repr_jpeg_: "image/jpeg",
  _repr_json_: "application/json",
};

const control = new net.Socket({ fd: CONTROL_FD });
const session = new inspector.Session();
const bridge = {};
let cell = null; // the one that is running

function send(message) {
  if (cell) control.write(`${JSON.stringify(message)}\n`);
}

function richForms(value) {
  const forms = {};
  for (const [method, mime] of Object.entries(REPR_METHODS)) {
    if (typeof value?.[method] === "function") forms[mime] = value[method]();
  }
  for (const method of ["_repr_mimebundle_", JUPYTER_DISPLAY]) {
    if (typeof value?.[method] === "function") Object.assign(forms, value[method]());
  }
  return Object.entries(forms)
    .filter(([, form]) => form != null)
    .map(([mime, form]) => [
      mime,
      form instanceof Uint8Array ? Buffer.from(form).toString("base64") : form,
    ]);
}

function show(value, main) {
  const rich = util.types.isProxy(value) ? [] : richForms(value);
  const data = { "text/plain": util.inspect(value, { depth: 4 }), ...Object.fromEntries(rich) };
  send({ result: { main, data } });
}

// The stack down to the last frame in a cell; what lies below that is this file's.
function cellStack(error) {
  const lines = String(error.stack).split("\n");
  const isFrame = (line) => /^\s+at /.test(line);
  const last = lines.findLastIndex((line) => isFrame(line) && /<cell-\d+>:/.test(line));
  return lines.filter((line, i) => !isFrame(line) || (i <= last && !line.includes(__filename)));
}

function describeError(thrown, cellName, fallbackLine) {
  if (!util.types.isNativeError(thrown)) {
    const message = typeof thrown === "string" ? thrown : util.inspect(thrown);
    return { name: "Uncaught", message, traceback: `Uncaught ${message}`, line: fallbackLine };
  }
  const stack = cellStack(thrown);
  const frame = stack.map((line) => line.split(`${cellName}:`)[1]).find(Boolean);
  if (!frame && fallbackLine) stack.push(`    at ${cellName}:${fallbackLine}`);
  return {
    name: String(thrown.name),
    message: String(thrown.message),
    traceback: stack.join("\n"),
    line: frame ? parseInt(frame, 10) : fallbackLine,
  };
}

// The inspector describes values. This fetches the thing itself.
function localValue({ objectId, unserializableValue, value }) {
  session.post("Runtime.callFunctionOn", {
    objectId: bridge.objectId,
    functionDeclaration: "function (value) { this.value = value; }",
    arguments: [{ objectId, unserializableValue, value }],
  });
  const found = bridge.value;
  bridge.value = undefined;
  return found;
}

function shorten(text) {
  const half = LONGEST_ERROR_TEXT / 2;
  return text.length <= LONGEST_ERROR_TEXT ? text : `${text.slice(0, half)}...${text.slice(-half)}`;
}

function finish(finished, error) {
  if (cell !== finished) return;
  if (error) {
    const { message, traceback } = error;
    send({ error: { ...error, message: shorten(message), traceback: shorten(traceback) } });
  }
  cell = null;
  session.post("Runtime.releaseObjectGroup", { objectGroup: OBJECT_GROUP });
  control.write("\n");
}

function interrupt() {
  const message = "the cell was interrupted";
  if (cell) finish(cell, { name: "Interrupted", message, traceback: message, line: null });
}

function conclude(concluded, failure, { result, exceptionDetails: details } = {}) {
  if (cell !== concluded) return;
  if (failure) return interrupt();
  if (details) {
    const thrown = localValue(details.exception ?? { value: details.text });
    return finish(concluded, describeError(thrown, concluded.name, details.lineNumber + 1));
  }
  Promise.resolve(localValue(result))
    .then((value) => {
      if (cell === concluded && value !== undefined) show(value, true);
      finish(concluded);
    })
    .catch((error) => finish(concluded, describeError(error, concluded.name, null)));
}

function compiles(code) {
  try {
    return Boolean(new vm.Script(`(async () => {${code}\n})`));
  } catch {
    return false;
  }
}

// Node refuses import() in what the inspector evaluates, so a function stands in. V8's parser tells
// which matches are calls: there an expression fits and a stray "@" does not, as it would in text.
function redirectImports(code) {
  return code.replace(/(?<![\w$])import(?=\s*\()/g, (keyword, at) => {
    const fits = (text) => compiles(code.slice(0, at) + text + code.slice(at + keyword.length));
    return fits("(0, f)") && !fits("@") ? IMPORT_STAND_IN : keyword;
  });
}

// Both require() and import() find modules as they would from this file.
function provideModules(filename) {
  const importer = new Module(filename);
  importer._compile("module.exports = (specifier, options) => import(specifier, options);", filename);
  Object.defineProperty(globalThis, IMPORT_STAND_IN, { value: importer.exports });
  globalThis.require = Module.createRequire(filename);
}

function run(number, code) {
  const started = (cell = { name: `<cell-${number}>` });
  const expression = `${redirectImports(code)}\n//# sourceURL=${started.name}`;

  // Only a script that vm runs can be stopped by SIGINT in the middle of a loop. So a loop that
  // comes after a wait for a timer or for I/O cannot be, and the agent has to kill this process.
  bridge.evaluate = () => {
    control.write("\n");
    session.post(
      "Runtime.evaluate",
      { expression, replMode: true, awaitPromise: true, objectGroup: OBJECT_GROUP },
      (failure, reply) => setImmediate(conclude, started, failure, reply),
    );
    process._tickCallback(); // runs it past each await that has nothing to wait for
  };
  try {
    bridge.entry.runInThisContext({ breakOnSigint: true });
  } catch (error) {
    if (error.code !== "ERR_SCRIPT_EXECUTION_INTERRUPTED") throw error;
    interrupt();
  }
}

// V8 cannot be told to reseed Math.random(), so a clone gets another generator: sfc32.
function reseed(hex) {
  let [a, b, c, counter] = hex.match(/.{8}/g).map((word) => parseInt(word, 16));
  const next = () => {
    const result = (a + b + counter) | 0;
    counter = (counter + 1) | 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + result) | 0;
    return result >>> 0;
  };
  if (Math.random !== bridge.random) return; // the user has put in their own
  Math.random = bridge.random = function random() {
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };
}

function serve() {
  let received = Buffer.alloc(0);
  control.on("end", () => process.exit());
  control.on("data", (chunk) => {
    received = Buffer.concat([received, chunk]);
    const start = received.indexOf("\n") + 1;
    const [number, size, seed] = received.toString("ascii", 0, start).trim().split(" ");
    if (start === 0 || received.length < start + Number(size)) return;
    const code = received.toString("utf8", start);
    received = Buffer.alloc(0);
    if (seed !== "-") reseed(seed);
    run(number, code);
  });
}

// A failure in a timer or in a forgotten promise is worth a line, but not the context.
function reportStray(thrown) {
  console.error(describeError(thrown, "", null).traceback);
}

function main() {
  const name = 'globalThis[Symbol.for("hutch.bridge")]';
  Object.defineProperty(globalThis, BRIDGE, { value: bridge });
  bridge.random = Math.random;
  bridge.entry = new vm.Script(`${name}.evaluate()`, { filename: __filename });
  session.connect();
  session.post("Runtime.evaluate", { expression: name }, (_, { result }) => {
    bridge.objectId = result.objectId;
  });

  provideModules(path.join(process.cwd(), "cell.js"));
  globalThis.display = (...values) => values.forEach((value) => show(value, false));

  // Output must be in the pipes by the time that a cell is said to have ended.
  for (const stream of [process.stdout, process.stderr, control]) {
    stream._handle?.setBlocking?.(true);
  }
  process.on("SIGINT", interrupt);
  process.on("uncaughtException", reportStray);
  process.on("unhandledRejection", reportStray);
  serve();
}

main();
