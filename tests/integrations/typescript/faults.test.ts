// The SDK against a stand-in for the daemon, which fails as the real one rarely does.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import { type RequestListener, createServer } from "node:http";
import { type TestContext, test } from "node:test";

import { Client, Sandbox } from "hutch-sandbox";
import { Header } from "tar";

const socket = "stand-in.sock";

async function serve(context: TestContext, listener: RequestListener) {
  const server = createServer(listener).listen(socket);
  context.after(() => once(server.close(), "close"));
  await once(server, "listening");
  return server;
}

async function drain(items: AsyncIterable<unknown>) {
  for await (const item of items) assert(item);
}

test("a stream that lacks its final event, or has an error, throws", async (context) => {
  const replies = ['{"type": "paused"}\n{"ty', '{"type": "error", "error": {"code": "timeout", "message": "late"}}\n'];
  await serve(context, (_, reply) => reply.end(replies.shift()));

  await assert.rejects(drain(new Client({ socket }).events()), { code: "connection_closed" });
  await assert.rejects(drain(new Client({ socket }).events()), { code: "timeout", message: "late" });
});

test("aborting closes the request", async (context) => {
  const controller = new AbortController();
  let closed;
  await serve(context, (request) => {
    closed = once(request.socket, "close");
    controller.abort(new RangeError());
  });

  await assert.rejects(drain(new Client({ socket }).events({ signal: controller.signal })), RangeError);
  await closed;
});

test("a lease is taken again under its id, and emulation is warned of once", async (context) => {
  const warn = context.mock.method(process, "emitWarning", () => {});
  const server = await serve(context, async (request, reply) => {
    if (request.url !== "/v1/leases") return void reply.end('{"id": "box", "isolation": "emulated"}');
    const { id } = JSON.parse(Buffer.concat(await request.toArray()).toString());
    reply.write('{"type": "lease", "id": "first"}\n');
    if (id) server.emit("renewed", id);
    else reply.end();
  });
  const renewed = once(server, "renewed");

  await using box = await Sandbox.create({ socket });
  await Sandbox.connect(box.id, { socket });
  assert.deepEqual(await renewed, ["first"]);
  assert.equal(warn.mock.callCount(), 1);
});

test("a guest's archive cannot write outside the destination, or beside what was asked for", async (context) => {
  const entries = [
    { path: "link", type: "SymbolicLink", linkpath: ".." },
    { path: "link/escaped", type: "File" },
    { path: "../escaped", type: "File" },
  ] as const;
  const blocks = entries.map((entry) => {
    const header = new Header({ ...entry, size: 0, mode: 0o644 });
    header.encode();
    return header.block!;
  });
  await serve(context, (request, reply) =>
    reply.end(request.url!.includes("archive") ? Buffer.concat([...blocks, Buffer.alloc(1024)]) : '{"id": "box"}'),
  );

  const box = await Sandbox.connect("box", { socket });
  await assert.rejects(box.files.download("/", "confined"), /\.\./);
  assert(fs.existsSync("confined/link/escaped") && !fs.existsSync("escaped"));

  await assert.rejects(box.files.download("report", "exact"), /"link", which was not asked for/);
  assert.deepEqual(fs.readdirSync("exact"), []);
});

test("a socket is reached however long its path", async (context) => {
  const deep = "d".repeat(200);
  await serve(context, (_, reply) => reply.end('{"version": "1"}'));
  fs.symlinkSync(".", deep);
  assert.equal((await new Client({ socket: `${deep}/${socket}` }).info()).version, "1");
});

test("only the user's own daemon is started, and never in emulation", async () => {
  fs.writeFileSync("hutch", '#!/bin/sh\necho "no KVM for: $*" >&2\nexit 125\n', { mode: 0o755 });
  Object.assign(process.env, { PATH: process.cwd(), HUTCH_HOME: "home", HUTCH_SOCKET: "absent.sock" });
  await assert.rejects(new Client().info(), { code: "unavailable", message: /^no daemon listens on .*absent.sock$/ });

  delete process.env.HUTCH_SOCKET;
  await assert.rejects(new Client().info(), { code: "unavailable", message: /"hutch up".*no KVM for: up --accel kvm$/ });
});
