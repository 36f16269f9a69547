# Perplexity's server for searches and answers.
matches:
  npm: ["@perplexity-ai/mcp-server"]
checkedAgainst:
  - command: [npx, -y, "@perplexity-ai/mcp-server@1.2.1"]
    env: {PERPLEXITY_API_KEY: made-up}
sandbox: {network: Hosts, hosts: [api.perplexity.ai]}
tools:
  perplexity_search:
    readOnly: true
    other: [query, max_results, max_tokens_per_page, country, search_recency_filter, search_domain_filter]
  # An agent at the provider reads this text, and can fetch a URL that is spelled out in words.
  perplexity_ask: {}
  perplexity_reason: {}
  perplexity_research: {}
