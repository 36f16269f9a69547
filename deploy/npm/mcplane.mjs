#!/usr/bin/env node
// The command of the npm package. It runs the binary from the package that npm has chosen for this platform.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";

const FORWARDED_SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"];

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

function findBinary() {
  const name = `@mcplane/${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/mcplane`);
  } catch {
    fail(
      `the package ${name} is not installed. There are binaries for macOS and for Linux with glibc, on x64 and arm64. ` +
        "On one of those, install that package too. npm leaves it out under --omit=optional, or if it cannot fetch it.",
    );
  }
}

// npx puts its cache and the current project's programs first on PATH, and ends them with a folder of its own.
// mcplane remembers PATH for every server, so it gets the user's.
function usersEnvironment() {
  const folders = process.env.PATH?.split(":") ?? [];
  const last = folders.findIndex((folder) => folder.endsWith("/node-gyp-bin"));
  return last < 0 ? process.env : { ...process.env, PATH: folders.slice(last + 1).join(":") };
}

function runAsChild(binary, args, env) {
  // The handlers come first, so that no signal ends this process and leaves the child running.
  FORWARDED_SIGNALS.forEach((signal) => process.on(signal, () => child.kill(signal)));
  const child = spawn(binary, args, { env, stdio: "inherit" });
  child.on("error", (error) => fail(`cannot start ${binary}: ${error.message}`));
  child.on("exit", (code, signal) => {
    process.exitCode = code ?? 128 + constants.signals[signal];
    // A shell stops its script only if the command itself has died of the signal.
    if (FORWARDED_SIGNALS.includes(signal)) {
      process.removeAllListeners(signal);
      process.kill(process.pid, signal);
    }
  });
}

const binary = findBinary();
const args = process.argv.slice(2);
// Node.js can give up its process to another program since 22.15.
if (process.execve) {
  process.execve(binary, [binary, ...args], usersEnvironment());
} else {
  runAsChild(binary, args, usersEnvironment());
}
