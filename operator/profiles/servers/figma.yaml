# Framelink's server for Figma designs.
matches:
  npm: [figma-developer-mcp]
checkedAgainst:
  - command: [npx, -y, figma-developer-mcp@0.13.2, --stdio]
    env: {FIGMA_API_KEY: made-up}
# Images come from whichever host Figma names.
sandbox: {network: Any}
tools:
  get_figma_data: {readOnly: true, other: [fileKey, nodeId, depth]}
  # The paths of its files are put together from several arguments.
  download_figma_images: {}
