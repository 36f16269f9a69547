# Tavily's server for searching and reading the web.
matches:
  npm: [tavily-mcp]
  hosts: [mcp.tavily.com]
checkedAgainst:
  - command: [npx, -y, tavily-mcp@0.2.22]
    env: {TAVILY_API_KEY: made-up}
sandbox: {network: Hosts, hosts: [api.tavily.com]}
tools:
  tavily_search:
    readOnly: true
    other: [query, search_depth, topic, time_range, start_date, end_date, max_results, include_images,
      include_image_descriptions, include_raw_content, include_domains, exclude_domains, country, include_favicon,
      exact_match]
  tavily_extract:
    readOnly: true
    hosts: [urls]
    other: [extract_depth, include_images, format, include_favicon, query]
  # Instructions steer which links are followed.
  tavily_crawl:
    readOnly: true
    hosts: [url]
    reviewed: [instructions]
    other: [max_depth, max_breadth, limit, select_paths, select_domains, allow_external, extract_depth, format,
      include_favicon]
  tavily_map:
    readOnly: true
    hosts: [url]
    reviewed: [instructions]
    other: [max_depth, max_breadth, limit, select_paths, select_domains, allow_external]
  # An agent at the provider reads this text, and can fetch a URL that is spelled out in words.
  tavily_research: {}
