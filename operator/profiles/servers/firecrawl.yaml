# Firecrawl's server for searching and reading the web.
matches:
  npm: [firecrawl-mcp]
  hosts: [mcp.firecrawl.dev]
checkedAgainst:
  - command: [npx, -y, firecrawl-mcp@3.26.0]
    env: {FIRECRAWL_API_KEY: made-up}
# It can be pointed at a Firecrawl of one's own.
sandbox: {network: Any}
tools:
  # Actions click and run scripts, a profile holds logins, and alexandria calls other providers.
  firecrawl_scrape:
    readOnly: true
    despiteHint: true
    hosts: [url]
    reviewed: [actions, profile, alexandria, skipTlsVerification]
    other: [formats, jsonOptions.prompt, jsonOptions.schema, queryOptions.prompt, queryOptions.mode,
      screenshotOptions.fullPage, screenshotOptions.quality, screenshotOptions.viewport, parsers, pdfOptions.maxPages,
      onlyMainContent, redactPII, includeTags, excludeTags, waitFor, mobile, removeBase64Images, location.country,
      location.languages, storeInCache, zeroDataRetention, maxAge, lockdown, proxy, timeout, requestId, toolDetail,
      domainTools]
  firecrawl_map:
    readOnly: true
    hosts: [url]
    other: [search, sitemap, includeSubdomains, limit, ignoreQueryParameters]
  firecrawl_search:
    readOnly: true
    reviewed: [scrapeOptions.actions, scrapeOptions.profile, scrapeOptions.skipTlsVerification]
    other: [toolDetail, query, domainTools, highlights, limit, tbs, filter, location, includeDomains, excludeDomains,
      sources.type, categories, enterprise, scrapeOptions.formats, scrapeOptions.jsonOptions,
      scrapeOptions.queryOptions, scrapeOptions.screenshotOptions, scrapeOptions.parsers, scrapeOptions.pdfOptions,
      scrapeOptions.onlyMainContent, scrapeOptions.redactPII, scrapeOptions.includeTags, scrapeOptions.excludeTags,
      scrapeOptions.waitFor, scrapeOptions.mobile, scrapeOptions.removeBase64Images, scrapeOptions.location,
      scrapeOptions.storeInCache, scrapeOptions.zeroDataRetention, scrapeOptions.maxAge, scrapeOptions.lockdown,
      scrapeOptions.proxy]
  # It says that it is read-only, and uploads a local file.
  firecrawl_parse: {}
  # An agent at the provider reads this text, and can fetch a URL that is spelled out in words.
  firecrawl_extract: {}
