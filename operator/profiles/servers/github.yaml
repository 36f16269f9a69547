# GitHub's own server. Its reads keep the server's hints.
matches:
  images: [ghcr.io/github/github-mcp-server]
  hosts: [api.githubcopilot.com]
  programs: [github-mcp-server]
checkedAgainst:
  - source: github/github-mcp-server at 64a49f34d076, after v1.10.1, the definitions in pkg/github/__toolsnaps__
# GitHub Enterprise has a host of its own.
sandbox: {network: Any}
tools:
  get_secret_scanning_alert: {readOnly: true, sensitive: true, other: [alertNumber, owner, repo]}
  list_secret_scanning_alerts:
    readOnly: true
    sensitive: true
    other: [owner, page, perPage, repo, resolution, secret_type, state]
  # Assigning an issue can start a coding agent, and issue_fields can delete.
  issue_write:
    joined: [owner, repo]
    reviewed: [assignees, issue_fields]
    other: [body, duplicate_of, issue_number, labels, method, milestone, state, state_reason, title, type]
  create_issue: {joined: [owner, repo], other: [body, title]}
  update_issue_title: {joined: [owner, repo], other: [issue_number, title]}
  update_issue_body: {joined: [owner, repo], other: [body, issue_number]}
  update_issue_state:
    joined: [owner, repo]
    other: [confidence, duplicate_of, is_suggestion, issue_number, rationale, state, state_reason]
  update_issue_milestone: {joined: [owner, repo], other: [issue_number, milestone]}
  update_issue_type: {joined: [owner, repo], other: [confidence, is_suggestion, issue_number, issue_type, rationale]}
  add_issue_comment: {joined: [owner, repo], other: [body, comment_id, issue_number, reaction]}
  add_issue_reaction: {joined: [owner, repo], other: [content, issue_number]}
  add_issue_comment_reaction: {joined: [owner, repo], other: [comment_id, content]}
  add_comment_to_pending_review:
    joined: [owner, repo]
    other: [body, line, path, pullNumber, side, startLine, startSide, subjectType]
  add_pull_request_review_comment:
    joined: [owner, repo]
    other: [body, line, path, pullNumber, side, startLine, startSide, subjectType]
  add_pull_request_review_comment_reaction: {joined: [owner, repo], other: [comment_id, content]}
  add_reply_to_pull_request_comment: {joined: [owner, repo], other: [body, commentId, pullNumber, reaction]}
  update_pull_request_title: {joined: [owner, repo], other: [pullNumber, title]}
  update_pull_request_body: {joined: [owner, repo], other: [body, pullNumber]}
  # The other writes have no destination. Commits, branches, pull requests, reviews, labels and merges can start
  # workflows. Others delete, give access, or change a record that owner and repo do not name.
