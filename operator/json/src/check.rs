use crate::scan::{self, text};

/// The deepest nesting that a caller may send.
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error("the key {0:?} appears twice in one object")]
    RepeatedKey(String),
    #[error("the JSON is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
}

/// Finds what a parser accepts but two readers could read differently.
pub fn check(json: &str) -> Result<(), CheckError> {
    let mut keys = Vec::with_capacity(16);
    let mut starts = Vec::with_capacity(8);
    let mut previous = "";
    for token in scan::tokens(json).map(|token| &json[token]) {
        match token {
            "{" | "[" if starts.len() == MAX_DEPTH => return Err(CheckError::TooDeep),
            "{" | "[" => starts.push(keys.len()),
            ":" => keys.extend(text(previous)),
            "}" | "]" => {
                let start = starts.pop().unwrap_or(0);
                keys[start..].sort_unstable();
                if let Some(pair) = keys[start..].windows(2).find(|pair| pair[0] == pair[1]) {
                    return Err(CheckError::RepeatedKey(pair[0].chars().take(64).collect()));
                }
                keys.truncate(start);
            }
            _ => {}
        }
        previous = token;
    }
    Ok(())
}
