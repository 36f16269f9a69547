# The reference server for files.
matches:
  npm: ["@modelcontextprotocol/server-filesystem"]
  images: [mcp/filesystem]
  programs: [mcp-server-filesystem]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-filesystem@2026.8.31", "."]
sandbox: {network: None}
resolvesPathsInArguments: true
tools:
  read_file: {readOnly: true, other: [path, tail, head]}
  read_text_file: {readOnly: true, other: [path, tail, head]}
  read_media_file: {readOnly: true, other: [path]}
  read_multiple_files: {readOnly: true, other: [paths]}
  list_directory: {readOnly: true, other: [path]}
  list_directory_with_sizes: {readOnly: true, other: [path, sortBy]}
  directory_tree: {readOnly: true, other: [path, excludePatterns]}
  search_files: {readOnly: true, other: [path, pattern, excludePatterns]}
  get_file_info: {readOnly: true, other: [path]}
  list_allowed_directories: {readOnly: true}
  write_file: {folders: [path], other: [content]}
  edit_file: {folders: [path], other: [edits.oldText, edits.newText, dryRun]}
  create_directory: {folders: [path]}
  move_file: {folders: [source, destination]}
