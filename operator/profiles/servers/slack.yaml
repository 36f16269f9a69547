# The archived reference server for Slack, which has no hints.
matches:
  npm: ["@modelcontextprotocol/server-slack"]
  images: [mcp/slack]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-slack@2025.4.25"]
    env: {SLACK_BOT_TOKEN: made-up, SLACK_TEAM_ID: made-up}
sandbox: {network: Hosts, hosts: [slack.com]}
tools:
  slack_list_channels: {readOnly: true, other: [limit, cursor]}
  slack_get_channel_history: {readOnly: true, other: [channel_id, limit]}
  slack_get_thread_replies: {readOnly: true, other: [channel_id, thread_ts]}
  slack_get_users: {readOnly: true, other: [cursor, limit]}
  slack_get_user_profile: {readOnly: true, other: [user_id]}
  slack_post_message: {names: [channel_id], other: [text]}
  slack_reply_to_thread: {names: [channel_id], other: [thread_ts, text]}
  slack_add_reaction: {names: [channel_id], other: [timestamp, reaction]}
