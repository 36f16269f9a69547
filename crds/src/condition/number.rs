//! Numbers as a rule sees them. None is rounded, and `1`, `1.0` and `1e0` are the same.

use std::sync::Arc;

use cel::objects::{Key, Opaque};
use cel::{ExecutionError, Value};

/// Below this, a double holds every integer.
const PRECISE_BELOW: f64 = (1_u64 << 53) as f64;
/// No 64-bit integer has more digits.
const MAX_DIGITS: i64 = 20;

/// A number that no type of CEL holds. A rule that uses it fails.
#[derive(Debug, PartialEq, Eq)]
struct Inexact;

impl Opaque for Inexact {
    fn runtime_type_name(&self) -> &str {
        "inexact number"
    }
}

pub fn is_precise(double: f64) -> bool {
    double.abs() < PRECISE_BELOW
}

/// The significant digits, and the power of ten that they are multiplied by.
fn decimal(json: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole.trim_start_matches('-'), fraction].concat();
    let kept = digits.trim_end_matches('0');
    let power = i64::from(exponent.parse::<i32>().ok()?) + (digits.len() - kept.len()) as i64 - fraction.len() as i64;
    Some((kept.trim_start_matches('0').into(), power))
}

/// The value of a JSON number: an integer if it is whole, and a double if that prints as the same number.
pub fn number(json: &str) -> Value {
    let exact = || match decimal(json)? {
        (digits, _) if digits.is_empty() => Some(Value::Int(0)),
        (digits, power @ 0..=MAX_DIGITS) => {
            let sign = if json.starts_with('-') { "-" } else { "" };
            let whole = [sign, &digits, &"0".repeat(power as usize)].concat();
            whole.parse().map(Value::Int).or_else(|_| whole.parse().map(Value::UInt)).ok()
        }
        given => {
            let double = json.parse().ok().filter(|double| is_precise(*double))?;
            (decimal(&format!("{double:e}"))? == given).then_some(Value::Float(double))
        }
    };
    json.parse().map(Value::Int).ok().or_else(exact).unwrap_or_else(|| Value::Opaque(Arc::new(Inexact)))
}

pub fn same(left: &Value, right: &Value) -> Result<bool, ExecutionError> {
    match (left, right) {
        (Value::Opaque(_), _) | (_, Value::Opaque(_)) => Err(ExecutionError::NoSuchOverload),
        (Value::List(left), Value::List(right)) if left.len() == right.len() => {
            left.iter().zip(right.iter()).try_fold(true, |all, (left, right)| Ok(all && same(left, right)?))
        }
        (Value::Map(left), Value::Map(right)) if left.map.len() == right.map.len() => {
            let matches = |(key, left)| right.map.get::<Key>(key).map_or(Ok(false), |right| same(left, right));
            left.map.iter().try_fold(true, |all, member| Ok(all && matches(member)?))
        }
        _ => Ok(left == right),
    }
}

pub fn is_in(item: &Value, whole: &Value) -> Result<bool, ExecutionError> {
    let among = |found: bool, other: &Value| Ok(found || same(item, other)?);
    match whole {
        Value::List(list) => list.iter().try_fold(false, among),
        Value::Map(map) => map.map.keys().try_fold(false, |found, key| among(found, &key.into())),
        _ => Err(ExecutionError::NoSuchOverload),
    }
}
