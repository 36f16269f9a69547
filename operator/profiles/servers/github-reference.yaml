# The archived reference server for GitHub, which has no hints.
matches:
  npm: ["@modelcontextprotocol/server-github"]
  images: [mcp/github]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-github@2025.4.8"]
    env: {GITHUB_PERSONAL_ACCESS_TOKEN: made-up}
sandbox: {network: Hosts, hosts: [api.github.com]}
tools:
  search_repositories: {readOnly: true, other: [query, page, perPage]}
  search_code: {readOnly: true, other: [q, order, page, per_page]}
  search_issues: {readOnly: true, other: [q, order, page, per_page, sort]}
  search_users: {readOnly: true, other: [q, order, page, per_page, sort]}
  get_file_contents: {readOnly: true, other: [owner, repo, path, branch]}
  list_commits: {readOnly: true, other: [owner, repo, sha, page, perPage]}
  list_issues: {readOnly: true, other: [owner, repo, direction, labels, page, per_page, since, sort, state]}
  get_issue: {readOnly: true, other: [owner, repo, issue_number]}
  list_pull_requests: {readOnly: true, other: [owner, repo, state, head, base, sort, direction, per_page, page]}
  get_pull_request: {readOnly: true, other: [owner, repo, pull_number]}
  get_pull_request_files: {readOnly: true, other: [owner, repo, pull_number]}
  get_pull_request_status: {readOnly: true, other: [owner, repo, pull_number]}
  get_pull_request_comments: {readOnly: true, other: [owner, repo, pull_number]}
  get_pull_request_reviews: {readOnly: true, other: [owner, repo, pull_number]}
  # Assigning an issue can start a coding agent.
  create_issue: {joined: [owner, repo], reviewed: [assignees], other: [title, body, milestone, labels]}
  update_issue:
    joined: [owner, repo]
    reviewed: [assignees]
    other: [issue_number, title, body, milestone, labels, state]
  add_issue_comment: {joined: [owner, repo], other: [issue_number, body]}
  # These upload, or can start workflows.
  create_or_update_file: {}
  push_files: {}
  create_branch: {}
  create_pull_request: {}
  create_pull_request_review: {}
  update_pull_request_branch: {}
  merge_pull_request: {}
  create_repository: {}
  fork_repository: {}
