use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A length of time such as `30s` or `1h30m`. It keeps its spelling, so a resource reads back as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub struct Span {
    text: String,
    duration: Duration,
}

const HINT: &str = "must be a length of time such as 500ms, 30s, 1h30m or 7d";

impl Span {
    pub(crate) fn of(text: &str) -> Self {
        Self::try_from(text.to_owned()).expect("defaults are well formed")
    }

    pub fn get(&self) -> Duration {
        self.duration
    }
}

/// It is rounded up to whole seconds, and written in the largest unit that divides it.
impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        // The schema limits the length of the text.
        const MAX_SECONDS: u128 = 365 * 24 * 3600;
        let seconds = duration.as_millis().div_ceil(1000).clamp(1, MAX_SECONDS);
        let divides = |(size, _): &(u128, char)| seconds.is_multiple_of(*size);
        let (size, unit) = [(3600, 'h'), (60, 'm')].into_iter().find(divides).unwrap_or((1, 's'));
        Self::of(&format!("{}{unit}", seconds / size))
    }
}

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let duration = humantime::parse_duration(&text).map_err(|_| HINT)?;
        Ok(Self { text, duration })
    }
}

impl TryFrom<serde_json::Value> for Span {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        value.as_str().ok_or(HINT)?.to_owned().try_into()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.text
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // The length limit keeps every accepted value far from overflowing a clock.
        json_schema!({
            "type": "string",
            "maxLength": 9,
            "x-kubernetes-validations": [
                {"rule": "self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')", "message": HINT},
            ],
        })
    }
}
