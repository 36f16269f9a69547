# Brave's own search server, and the archived reference one.
matches:
  npm: ["@brave/brave-search-mcp-server", "@modelcontextprotocol/server-brave-search"]
  images: [mcp/brave-search]
checkedAgainst:
  - command: [npx, -y, "@brave/brave-search-mcp-server@2.1.4"]
    env: {BRAVE_API_KEY: made-up}
  - command: [npx, -y, "@modelcontextprotocol/server-brave-search@0.6.2"]
    env: {BRAVE_API_KEY: made-up}
sandbox: {network: Hosts, hosts: [api.search.brave.com]}
tools:
  # A goggle can be a URL.
  brave_web_search:
    readOnly: true
    reviewed: [goggles]
    other: [query, country, search_lang, ui_lang, count, offset, safesearch, freshness, text_decorations, spellcheck,
      result_filter, units, extra_snippets, summary]
  brave_local_search:
    readOnly: true
    reviewed: [goggles]
    other: [query, country, search_lang, ui_lang, count, offset, safesearch, freshness, text_decorations, spellcheck,
      result_filter, units, extra_snippets, summary]
  brave_news_search:
    readOnly: true
    reviewed: [goggles]
    other: [query, country, search_lang, ui_lang, count, offset, spellcheck, safesearch, freshness, extra_snippets]
  brave_image_search: {readOnly: true, other: [query, country, search_lang, count, safesearch, spellcheck]}
  brave_video_search:
    readOnly: true
    other: [query, country, search_lang, ui_lang, count, offset, spellcheck, safesearch, freshness]
  brave_place_search:
    readOnly: true
    other: [query, radius, count, latitude, longitude, location, country, search_lang, ui_lang, units, safesearch,
      spellcheck, geoloc, api-version, accept, cache-control, user-agent]
  brave_llm_context:
    readOnly: true
    reviewed: [goggles]
    other: [query, country, search_lang, count, spellcheck, maximum_number_of_urls, maximum_number_of_tokens,
      maximum_number_of_snippets, context_threshold_mode, maximum_number_of_tokens_per_url,
      maximum_number_of_snippets_per_url, freshness, enable_local, enable_source_metadata, x-loc-lat, x-loc-long,
      x-loc-city, x-loc-state, x-loc-state-name, x-loc-country, x-loc-postal-code, api-version, accept, cache-control,
      user-agent]
  brave_summarizer: {readOnly: true, other: [key, entity_info, inline_references]}
