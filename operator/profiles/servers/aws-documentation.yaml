# Amazon's server for the documentation of AWS.
matches:
  pypi: [awslabs-aws-documentation-mcp-server]
checkedAgainst:
  - command: [uvx, awslabs.aws-documentation-mcp-server@1.2.3]
sandbox: {network: Hosts, hosts: [docs.aws.amazon.com, "*.docs.aws.com", docs.amazonaws.cn]}
tools:
  search_documentation: {readOnly: true, other: [search_phrase, search_intent, limit, product_types, guide_types]}
  read_documentation: {readOnly: true, hosts: [url], other: [max_length, start_index]}
  read_sections: {readOnly: true, hosts: [url], other: [section_titles]}
  search_table: {readOnly: true, hosts: [url], other: [section_title, query, max_rows]}
  recommend: {readOnly: true, hosts: [url]}
