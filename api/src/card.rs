//! What a person is shown of an approval, in a form, at a terminal or on a page.

use mcplane_mcp::json;
use mcplane_store::{Approval, ApprovalKind, Scope, Taint};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::pipeline::Conversation;

const MAX_EXEMPT_SHOWN: usize = 60;

/// All of its text has passed through [`visible`].
pub struct Card {
    pub question: String,
    pub facts: Vec<(&'static str, String)>,
    /// Laid out on several lines.
    pub arguments: String,
    /// The choices, with the usual one first.
    pub scopes: Vec<(Scope, &'static str)>,
}

/// What a card is made from: a stored approval, or the REST API's view of one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Matter {
    kind: ApprovalKind,
    subject: String,
    conversation: String,
    server: String,
    destination: String,
    tool: String,
    #[serde(deserialize_with = "json_text")]
    arguments: String,
    exempt_tools: Vec<String>,
    tainted_by: Option<Taint>,
    rule: Option<String>,
}

fn json_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Box::<RawValue>::deserialize(deserializer).map(|json| json.get().to_owned())
}

impl From<&Approval> for Matter {
    fn from(approval: &Approval) -> Self {
        let Approval {
            kind,
            subject,
            conversation,
            server,
            destination,
            tool,
            arguments,
            exempt_tools,
            tainted_by,
            rule,
            ..
        } = approval.clone();
        Self { kind, subject, conversation, server, destination, tool, arguments, exempt_tools, tainted_by, rule }
    }
}

/// Spells out each character that would be invisible, change the direction of text or command a terminal, as JSON would.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if matches!(character, ' '..='~') {
            shown.push(character);
            continue;
        }
        // Rust's own table of what is printable. It is asked after a letter, where accents are not set apart.
        let is_plain = format!("a{character}").escape_debug().count() == 2;
        let is_blank = matches!(
            character,
            '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        ) || matches!(character, '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
        match is_plain && !is_blank {
            true => shown.push(character),
            false => shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    shown
}

/// The same, but tabs stay.
pub fn visible_in_line(line: &str) -> String {
    line.split('\t').map(visible).collect::<Vec<_>>().join("\t")
}

/// Cuts JSON text into its escapes, and what lies between them. A surrogate pair is one escape.
pub fn pieces(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match json.find('\\') {
            Some(0) => [6, 12].into_iter().find(|length| json.get(..*length).and_then(escaped).is_some()).unwrap_or(2),
            next => next.unwrap_or(json.len()),
        };
        let piece;
        (piece, json) = json.split_at_checked(length).unwrap_or((json, ""));
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// The character that `\uXXXX`, or a pair of them, stands for.
fn escaped(piece: &str) -> Option<char> {
    piece.starts_with("\\u").then(|| serde_json::from_str(&format!("\"{piece}\"")).ok())?
}

/// A line of JSON with the same meaning, in which only what must be escaped or cannot be seen is. Else a sender could
/// spell any word so that no person would know it.
pub fn legible(json: &str) -> String {
    let plain = |piece| match escaped(piece).map(|character| json::quote(&character.to_string())) {
        Some(quoted) => visible(&quoted[1..quoted.len() - 1]),
        None => visible(piece),
    };
    pieces(json).map(plain).collect()
}

/// JSON on several lines, each of them [`legible`].
pub fn laid_out(json: &str) -> String {
    json::pretty(json).lines().map(legible).collect::<Vec<_>>().join("\n")
}

pub fn question(kind: ApprovalKind, server: &str, is_by_rule: bool) -> String {
    visible(&match kind {
        ApprovalKind::Install => format!("Allow the agent to test and install the MCP server \"{server}\"?"),
        ApprovalKind::ExternalTools => format!("Allow the agent to use the MCP server \"{server}\"?"),
        ApprovalKind::WriteReview if server.is_empty() => "Allow this write by the application?".to_owned(),
        ApprovalKind::WriteReview if is_by_rule => format!("Allow this call to the MCP server \"{server}\"?"),
        ApprovalKind::WriteReview => format!("Allow this write on the MCP server \"{server}\"?"),
    })
}

impl Card {
    pub fn of(approval: impl Into<Matter>) -> Self {
        let approval = &approval.into();
        let Matter { server, tool, destination, conversation, exempt_tools, .. } = approval;
        let is_review = approval.kind == ApprovalKind::WriteReview;
        let is_install = approval.kind == ApprovalKind::Install;
        let conversation = match Conversation::existing(conversation).is_ok_and(|known| known.credential().is_some()) {
            true => "all that use this token, until it is idle for 30 minutes",
            false => conversation,
        };
        let mut facts = vec![("Data goes to", destination.clone()), ("For", approval.subject.clone())];
        facts.extend([("Conversation", conversation.into()), ("Tool", tool.clone())]);
        facts.extend(approval.rule.clone().map(|rule| ("Required by the rule", rule)));
        if let Some(taint) = &approval.tainted_by {
            facts.push((
                "Why you are asked",
                format!("the agent has read untrusted content, first from {} on {}", taint.tool, taint.server),
            ));
        }
        if is_install {
            let power = match destination.starts_with("https://") || destination.starts_with("http://") {
                true => "this host gets its secrets and what is sent to its tools, and every writer can ask to use it",
                false => "a program runs with all the rights of mcplane's user, and every writer can ask to use it",
            };
            facts = vec![("Runs or dials", destination.clone()), ("Entry", tool.clone())];
            facts.extend([("For", approval.subject.clone()), ("Bear in mind", power.into())]);
        } else if !is_review {
            let mut exempt = exempt_tools[..exempt_tools.len().min(MAX_EXEMPT_SHOWN)].join(", ");
            if exempt_tools.len() > MAX_EXEMPT_SHOWN {
                exempt += &format!(" and {} more", exempt_tools.len() - MAX_EXEMPT_SHOWN);
            }
            facts.push(("Tools that never need review", if exempt.is_empty() { "none".into() } else { exempt }));
        }
        let once = (Scope::Call, "this one call");
        Self {
            question: question(approval.kind, server, approval.rule.is_some()),
            facts: facts
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name, visible(&value)))
                .collect(),
            arguments: laid_out(&approval.arguments),
            scopes: match is_review {
                true if approval.rule.is_some() => vec![once],
                true => vec![
                    once,
                    (Scope::Conversation, "this tool, in this conversation"),
                    (Scope::Always, "this tool, always"),
                ],
                false if is_install => vec![(Scope::Call, "to test it, and to install it once")],
                false => vec![(Scope::Conversation, "in this conversation"), once, (Scope::Always, "always")],
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{legible, visible};

    #[test]
    fn needless_escapes_are_undone_and_the_meaning_is_kept() {
        for (sent, shown) in [
            (r#""\u0072\u006D -rf \u65e5\ud83d\ude00""#, r#""rm -rf 日😀""#),
            (r#""\u0022, \u005c, \u000a, \n""#, r#""\", \\, \n, \n""#),
            (r#""\\u0041 \\\u0041é""#, r#""\\u0041 \\Aé""#),
            ("\"\\u202E \u{202e}\\udb40\\udc41\"", r#""\u202e \u202e\udb40\udc41""#),
        ] {
            assert_eq!(legible(sent), shown);
            assert_eq!(serde_json::from_str::<String>(sent).unwrap(), serde_json::from_str::<String>(shown).unwrap());
        }
        assert_eq!(legible(r#""\u0061\ud800\u0062""#), r#""a\ud800b""#);
    }

    #[test]
    fn what_cannot_be_seen_is_spelled_out() {
        assert_eq!(visible("naïve e\u{301} 日本 \"a\\b\" 😀"), "naïve e\u{301} 日本 \"a\\b\" 😀");
        assert_eq!(
            visible("a\u{202e}b\u{200b}\u{1b}[2J\n\u{fe0f}\u{e0041}"),
            r"a\u202eb\u200b\u001b[2J\u000a\ufe0f\udb40\udc41"
        );
    }
}
