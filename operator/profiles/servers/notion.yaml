# Notion's own local server. The hosted one has other tools. This one passes unlisted arguments on to Notion's API, so
# some of the reviewed arguments are in no schema.
matches:
  npm: ["@notionhq/notion-mcp-server"]
  images: [mcp/notion]
checkedAgainst:
  - command: [npx, -y, "@notionhq/notion-mcp-server@2.5.2"]
    env: {NOTION_TOKEN: made-up}
sandbox: {network: Hosts, hosts: [api.notion.com]}
tools:
  API-get-self: {readOnly: true}
  API-get-user: {readOnly: true, other: [user_id]}
  API-get-users: {readOnly: true, other: [start_cursor, page_size]}
  API-post-search: {readOnly: true, other: [query, sort, filter, start_cursor, page_size]}
  API-query-data-source:
    readOnly: true
    other: [data_source_id, filter_properties, filter, sorts, start_cursor, page_size, archived, in_trash]
  API-get-block-children: {readOnly: true, other: [block_id, start_cursor, page_size]}
  API-retrieve-a-block: {readOnly: true, other: [block_id]}
  API-retrieve-a-page: {readOnly: true, other: [page_id, filter_properties]}
  API-retrieve-a-page-property: {readOnly: true, other: [page_id, property_id, page_size, start_cursor]}
  API-retrieve-page-markdown: {readOnly: true, other: [page_id, include_transcript]}
  API-retrieve-a-comment: {readOnly: true, other: [block_id, start_cursor, page_size]}
  API-retrieve-a-database: {readOnly: true, other: [database_id]}
  API-retrieve-a-data-source: {readOnly: true, other: [data_source_id]}
  API-list-data-source-templates: {readOnly: true, other: [data_source_id, start_cursor, page_size]}
  API-post-page:
    names: [parent.page_id, parent.database_id, parent.data_source_id]
    reviewed: [parent.workspace, template]
    other: [parent.type, properties, children, icon, cover]
  API-patch-page:
    names: [page_id]
    reviewed: [archived, in_trash, is_archived, erase_content, is_locked, template, parent]
    other: [properties, icon, cover]
  API-patch-block-children: {names: [block_id], other: [children, after]}
  API-create-a-comment:
    names: [parent.page_id]
    reviewed: [parent.block_id, discussion_id, attachments]
    other: [rich_text]
  # Replacing content can delete the pages inside it.
  API-update-page-markdown:
    names: [page_id]
    reviewed: [replace_content, replace_content_range, update_content]
    other: [type, insert_content.content, insert_content.after, insert_content.position]
  # These can delete, or change who sees a page.
  API-update-a-block: {}
  API-delete-a-block: {}
  API-move-page: {}
  API-create-a-data-source: {}
  API-update-a-data-source: {}
