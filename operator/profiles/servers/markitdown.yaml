# Microsoft's server that turns documents into Markdown.
matches:
  pypi: [markitdown-mcp]
checkedAgainst:
  - command: [uvx, markitdown-mcp@0.0.1a8]
sandbox: {network: Any}
tools:
  # A file: or data: URI has no host, so it is reviewed.
  convert_to_markdown: {readOnly: true, hosts: [uri]}
