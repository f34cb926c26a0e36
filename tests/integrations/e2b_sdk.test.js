// E2B's own JavaScript SDKs. test_e2b_javascript.py runs this against `hutch e2b`.
import assert from "node:assert/strict";
import { mkdtempSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { after, before, test } from "node:test";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { ALL_TRAFFIC, CommandExitError, Sandbox, Template, waitForFile } from "e2b";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);

let box;
before(async () => {
  box = await Interpreter.create({ metadata: { who: "a&b %41 é" }, envs: { GIVEN: "yes" } });
});
after(() => box.kill());

function signal() {
  let resolve;
  return Object.assign(new Promise((given) => (resolve = given)), { resolve });
}

test("a sandbox is listed, described and measured", async () => {
  const query = { metadata: { who: "a&b %41 é" }, state: ["running"] };
  const listed = await Sandbox.list({ query }).nextItems();
  assert.deepEqual(listed.map((info) => info.sandboxId), [box.sandboxId]);
  await box.setTimeout(3_600_000);
  await box.updateNetwork({ allowOut: ["example.com"], denyOut: [ALL_TRAFFIC] });
  const info = await box.getInfo();
  assert.ok(info.endAt - Date.now() > 3_000_000);
  assert.deepEqual(info.network.allowOut, ["example.com"]);
  assert.ok((await box.getMetrics())[0].memUsed > 0);
});

test("commands and terminals", async () => {
  assert.equal((await box.commands.run("echo $USER $GIVEN")).stdout, "user yes\n");
  await assert.rejects(box.commands.run("exit 3"), CommandExitError);
  const cat = await box.commands.run("cat", { background: true, stdin: true });
  await box.commands.sendStdin(cat.pid, "input");
  await box.commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "input");

  let screen = "";
  const onData = (data) => (screen += Buffer.from(data));
  const terminal = await box.pty.create({ cols: 91, rows: 17, onData });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /17 91/);
});

test("files and watching", async () => {
  assert.ok(await box.files.makeDir("watched"));
  const written = signal();
  const watch = await box.files.watchDir("watched", (event) => {
    if (event.type === "write") written.resolve(event.name);
  });
  await box.files.write([
    { path: 'watched/a "é"', data: "one" },
    { path: "/tmp/two", data: new Blob(["two"]) },
  ]);
  assert.equal(await written, 'a "é"');
  await watch.stop();
  await box.files.write("streamed", new Blob(["three"]).stream(), { gzip: true });
  assert.equal(await (await fetch(await box.downloadUrl("streamed"))).text(), "three");
  assert.equal(await box.files.read("/tmp/two"), "two");
  assert.deepEqual((await box.files.list("watched")).map((entry) => entry.size), [3]);
  assert.equal(await box.files.exists("missing"), false);
});

test("cells, and a server in one", async () => {
  const code = `await new Promise(listening => require("http")
    .createServer((_, reply) => reply.end("served")).listen(8000, listening)); process.env.A`;
  const cell = await box.runCode(code, { language: "js", envs: { A: "b" } });
  assert.equal(cell.text, "b");
  assert.equal((await box.runCode("'A' in process.env", { language: "js" })).text, "false");
  const reply = await new Promise((resolve) =>
    get(process.env.E2B_API_URL, { headers: { host: box.getHost(8000) } }, resolve),
  );
  assert.equal(String(Buffer.concat(await reply.toArray())), "served");

  const context = await box.createCodeContext({ cwd: "/tmp" });
  const python = await box.runCode("print(1); 1 / 0", { context });
  assert.deepEqual([python.logs.stdout, python.error.name], [["1\n"], "ZeroDivisionError"]);
});

test("pause, fork and snapshots", async () => {
  await box.files.write("state", "kept");
  assert.ok(await box.pause());
  assert.equal(await box.isRunning(), false);
  await box.connect();
  const [fork] = await box.fork();
  const { snapshotId } = await fork.createSnapshot();
  const restored = await Sandbox.create(snapshotId);
  assert.equal(await restored.files.read("state"), "kept");
  await Promise.all([fork.kill(), restored.kill()]);
  assert.ok(await Sandbox.deleteSnapshot(snapshotId));
  assert.equal(await Sandbox.kill(fork.sandboxId), false);
});

test("a template is built from a Dockerfile", async () => {
  const fileContextPath = mkdtempSync("context-");
  writeFileSync(`${fileContextPath}/file.txt`, "copied");
  const template = Template({ fileContextPath })
    .fromDockerfile("FROM e2bdev/base\nWORKDIR /app\nCOPY file.txt .\n")
    .setStartCmd("cp file.txt /tmp/ready", waitForFile("/tmp/ready"));
  await Template.build(template, "from-js");
  const built = await Sandbox.create("from-js");
  assert.equal(await built.files.read("/tmp/ready"), "copied");
  await built.kill();
});
