//! Lists, a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::{Code, Result};

const MAX_ITEMS: u32 = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// The `nextCursor` of the page before.
    pub cursor: Option<String>,
    /// The most items to return, up to 1000.
    pub limit: Option<u32>,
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

impl Paging {
    pub fn limit(&self, default: u32) -> Result<u32> {
        let limit = Some(self.limit.unwrap_or(default)).filter(|limit| (1..=MAX_ITEMS).contains(limit));
        limit.ok_or_else(|| Code::InvalidRequest.because(format!("limit must be from 1 to {MAX_ITEMS}.")))
    }

    pub fn position<T: std::str::FromStr>(&self) -> Result<Option<T>> {
        let position = self.cursor.as_ref().filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse());
        position.transpose().map_err(|_| Code::InvalidRequest.because("The cursor is not one that this list gave."))
    }

    pub fn page<T>(&self, all: Vec<T>) -> Result<Page<T>> {
        self.page_of(MAX_ITEMS, all)
    }

    pub fn page_of<T>(&self, default_limit: u32, all: Vec<T>) -> Result<Page<T>> {
        let (start, total) = (self.position::<usize>()?.unwrap_or(0), all.len());
        let items: Vec<_> = all.into_iter().skip(start).take(self.limit(default_limit)? as usize).collect();
        let end = start + items.len();
        Ok(Page { items, total: Some(total), next_cursor: (end < total).then(|| end.to_string()) })
    }
}

impl<T> Page<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { total: Some(items.len()), items, next_cursor: None }
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(change).collect(), total: self.total, next_cursor: self.next_cursor }
    }
}
