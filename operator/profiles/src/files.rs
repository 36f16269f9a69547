//! The files of `servers/`, embedded in the program.

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../servers/", $name, ".yaml")))),*]
    };
}

/// The name and the text of each.
pub(crate) const FILES: &[(&str, &str)] = embed![
    "aws-documentation",
    "brave-search",
    "chrome-devtools",
    "context7",
    "duckduckgo",
    "everything",
    "exa",
    "fetch",
    "figma",
    "filesystem",
    "firecrawl",
    "git",
    "github",
    "github-reference",
    "google-maps",
    "kubernetes",
    "markitdown",
    "memory",
    "mongodb",
    "notion",
    "perplexity",
    "playwright",
    "postgres",
    "puppeteer",
    "redis",
    "sequential-thinking",
    "slack",
    "sqlite",
    "tavily",
    "time",
];
