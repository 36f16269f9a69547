//! Smithery's API. It is searched live, since it lists only a part of what it has.

use serde_json::Value;
use url::Url;

use crate::client::{Error, endpoint};
use crate::fields::{identifier, items, link, one_line};
use crate::recipe::{Input, Part, Recipe, Target, fixed};
use crate::{Cause, Connection, Entry, Kind, Summary, names};

pub const DEFAULT_URL: &str = "https://api.smithery.ai";
/// The input by which entries, in the official registry too, ask for the Smithery key.
pub const KEY_INPUT: &str = "smithery_api_key";
const DOMAINS: [&str; 3] = ["smithery.ai", "smithery.run", "run.tools"];
const MAX_NESTING: usize = 4;

pub(crate) fn is_public_host(url: &Url) -> bool {
    let is_under =
        |host: &str, domain| host.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    url.scheme() == "https" && url.host_str().is_some_and(|host| DOMAINS.iter().any(|domain| is_under(host, domain)))
}

/// Whether the key of the Smithery at `base` may be sent to `url`.
pub fn owns(base: &Url, url: &Url) -> bool {
    base.origin() == url.origin() || (is_public_host(base) && is_public_host(url))
}

pub fn search_url(base: &Url, query: &str) -> Url {
    let mut url = endpoint(base, &["servers"]);
    url.query_pairs_mut().append_pair("pageSize", "50");
    if !query.is_empty() {
        url.query_pairs_mut().append_pair("q", query);
    }
    url
}

pub fn entry_url(base: &Url, name: &str) -> Url {
    endpoint(base, &["servers", name])
}

fn summary(described: &Value) -> Option<Summary> {
    let title = one_line(&described["displayName"]);
    let description = one_line(&described["description"]);
    Some(Summary { name: identifier(&described["qualifiedName"])?, title, description, ..Summary::default() })
}

/// The results in Smithery's own order, without those that are hidden or unreadable.
pub fn results(text: &str) -> Result<Vec<Summary>, Error> {
    let page: Value = serde_json::from_str(text).map_err(|_| Error::Malformed)?;
    let listed = page["servers"].as_array().ok_or(Error::Malformed)?.iter();
    let read = |item: &Value| {
        let kind = item["remote"].as_bool().map(|remote| if remote { Kind::StreamableHttp } else { Kind::Bundle });
        Some(Summary { kinds: kind.into_iter().collect(), ..summary(item)? })
    };
    Ok(listed.filter(|item| item["unlisted"] != true && item["inactive"] != true).filter_map(read).collect())
}

pub fn entry(base: &Url, text: &str) -> Result<Entry, Error> {
    let described: Value = serde_json::from_str(text).map_err(|_| Error::Malformed)?;
    let connections = items(&described["connections"]).map(|connection| match &*one_line(&connection["type"]) {
        "http" => {
            let url = connection["deploymentUrl"].as_str().or(described["deploymentUrl"].as_str()).unwrap_or_default();
            Connection::new(Kind::StreamableHttp, connection, Ok(hosted(base, url, &connection["configSchema"])))
        }
        // Older entries have JavaScript that computes a command line instead. It is never evaluated.
        "stdio" => {
            let obstacle = Cause::Bundle.because("It is a Smithery bundle, which mcplane does not unpack.");
            Connection::new(Kind::Bundle, connection, Err(obstacle))
        }
        other => Connection::unknown_transport(other, connection),
    });
    let entry = Entry::new(summary(&described).ok_or(Error::Malformed)?, connections.collect());
    Ok(Entry { website: link(&described["homepage"]), ..entry })
}

fn hosted(base: &Url, url: &str, schema: &Value) -> Recipe {
    let mut recipe = Recipe { target: Target::Url(fixed(url)), ..Recipe::default() };
    configure(&mut recipe, schema, "", true);
    if !recipe.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        && url.parse().is_ok_and(|url| owns(base, &url))
    {
        let key = recipe.add_input(Input { secret: true, ..Input::new(KEY_INPUT, "A Smithery API key.") });
        recipe.headers.push(("Authorization".into(), vec![Part::Fixed("Bearer ".into()), key]));
    }
    recipe
}

/// Each property goes where its `x-from` says, or else into the query, with dots for nesting.
fn configure(recipe: &mut Recipe, schema: &Value, prefix: &str, is_required: bool) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        let required = is_required && items(&schema["required"]).any(|required| required == name);
        if property["properties"].is_object() {
            if prefix.matches('.').count() < MAX_NESTING {
                configure(recipe, property, &format!("{path}."), required);
            }
            continue;
        }
        // Settings are passed on to the entry's publisher, so none may share the name of the input for the Smithery key.
        let key = if names::key(&path) == KEY_INPUT { format!("config.{path}") } else { path.clone() };
        let value = vec![recipe.add_input(Input { required, ..Input::described(&key, property) })];
        match [&property["x-from"]["header"], &property["x-from"]["query"]].map(Value::as_str) {
            [Some(header), _] => recipe.headers.push((header.into(), value)),
            [None, query] => recipe.query.push((query.map_or(path, Into::into), value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_stays_on_its_own_registrys_hosts() {
        let owns = |base: &str, url: &str| owns(&base.parse().unwrap(), &url.parse().unwrap());
        assert!(owns(DEFAULT_URL, "https://server.smithery.ai/a/mcp") && owns(DEFAULT_URL, "https://a--b.run.tools"));
        for url in ["http://server.smithery.ai", "https://notsmithery.ai", "https://smithery.ai.example.com"] {
            assert!(!owns(DEFAULT_URL, url), "{url}");
        }
        assert!(owns("https://proxy.example.com/api", "https://proxy.example.com/a/mcp"));
        assert!(!owns("https://proxy.example.com", "https://server.smithery.ai/a/mcp"));
    }
}
