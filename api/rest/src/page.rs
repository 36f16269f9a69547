//! Lists, a page at a time.

use axum::Json;
use mcplane_gateway::{Code, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use mcplane_http::server::ApiResult;

pub const MAX_ITEMS: u32 = 1000;
const MAX_CURSOR_DIGITS: usize = 18;

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// The `nextCursor` of the page before.
    #[schemars(pattern("^[0-9]*$"), length(max = MAX_CURSOR_DIGITS))]
    cursor: Option<String>,
    /// The most items to return.
    #[schemars(range(min = 1, max = MAX_ITEMS))]
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<usize>,
    /// Null on the last page.
    pub next_cursor: Option<String>,
}

pub type PageResult<T> = ApiResult<Json<Page<T>>>;

pub fn checked_limit(limit: u32) -> Result<u32> {
    match limit {
        1..=MAX_ITEMS => Ok(limit),
        _ => Err(Code::InvalidRequest.because(format!("limit must be from 1 to {MAX_ITEMS}."))),
    }
}

impl Paging {
    pub fn limit(&self, default: u32) -> Result<u32> {
        checked_limit(self.limit.unwrap_or(default))
    }

    pub fn position(&self) -> Result<Option<i64>> {
        let cursor = self.cursor.as_deref().unwrap_or_default();
        if cursor.len() > MAX_CURSOR_DIGITS || !cursor.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Code::InvalidRequest.because("The cursor is not one that this list gave."));
        }
        Ok(cursor.parse().ok())
    }

    /// How many items the pages before this one had.
    pub fn offset(&self) -> Result<u32> {
        Ok(self.position()?.unwrap_or(0).try_into().unwrap_or(u32::MAX))
    }

    pub fn page<T>(&self, all: Vec<T>) -> Result<Page<T>> {
        self.page_of(MAX_ITEMS, all)
    }

    pub fn page_of<T>(&self, default_limit: u32, all: Vec<T>) -> Result<Page<T>> {
        let start = self.offset()? as usize;
        let total = all.len();
        let items = all.into_iter().skip(start).take(self.limit(default_limit)? as usize).collect();
        Ok(Page::part(items, start, total))
    }
}

impl<T> Page<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { total: Some(items.len()), items, next_cursor: None }
    }

    /// The items from `start` on, of a list that has `total`.
    pub fn part(items: Vec<T>, start: usize, total: usize) -> Self {
        let end = start + items.len();
        Self { items, total: Some(total), next_cursor: (end < total).then(|| end.to_string()) }
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(change).collect(), total: self.total, next_cursor: self.next_cursor }
    }
}
