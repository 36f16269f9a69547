// Written by `mcplane init`. opencode's hooks are functions, so this plugin passes their events to `mcplane hook`.
import { execFile } from "node:child_process";

const [program, ...args] = ["mcplane", "hook", "opencode"];

/**
 * Never fails, so that opencode goes on whatever happens to the hook.
 * @param {Record<string, unknown>} event
 * @returns {Promise<unknown>}
 */
function report(event) {
  return new Promise((resolve) => {
    const child = execFile(program, args, { timeout: 10_000 }, resolve);
    child.stdin?.on("error", resolve).end(JSON.stringify(event));
  }).catch(() => undefined);
}

/** @typedef {{type: string, text?: string, synthetic?: boolean, filename?: string}} Part */

/** @param {{directory: string, client: {session: {get: Function}}}} context */
export const Mcplane = async ({ directory, client }) => ({
  /** @type {(input: {sessionID: string}, output: {parts: Part[]}) => Promise<void>} */
  "chat.message": async ({ sessionID }, { parts }) => {
    const session = await client.session.get({ path: { id: sessionID } }).catch(() => undefined);
    const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
    await report({
      hook_event_name: "UserPromptSubmit",
      session_id: sessionID,
      cwd: directory,
      // A subagent's prompt is written by the model.
      agent_id: session?.data && !session.data.parentID ? undefined : sessionID,
      prompt: typed.map((part) => part.text).join("\n"),
      attachments: parts.filter((part) => part.type === "file").map((part) => ({ file_path: part.filename })),
    });
  },
  /** @type {(input: {tool: string, sessionID: string, args: unknown}, output?: {output: string}) => Promise<void>} */
  "tool.execute.after": async ({ tool, sessionID, args }, output) => {
    if (!["read", "grep", "bash"].includes(tool)) return;
    await report({
      hook_event_name: "PostToolUse",
      session_id: sessionID,
      cwd: directory,
      tool_name: tool,
      tool_input: args,
      tool_response: output?.output,
    });
  },
});
