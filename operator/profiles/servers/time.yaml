# The reference server for times and time zones.
matches:
  pypi: [mcp-server-time]
  images: [mcp/time]
  programs: [mcp-server-time]
checkedAgainst:
  - command: [uvx, mcp-server-time@2026.10.19]
sandbox: {network: None}
tools:
  get_current_time: {readOnly: true, other: [timezone]}
  convert_time: {readOnly: true, other: [source_timezone, time, target_timezone]}
