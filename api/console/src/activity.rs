//! The audit trail.

use std::collections::BTreeSet;

use askama::Template;
use axum::response::Html;
use http::Uri;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mcplane_decision::audit::{AuditFilter, Event};
use mcplane_decision::summary::SummaryQuery;
use mcplane_decision::verification::Verification;
use mcplane_gateway::activity::Story;
use serde::Deserialize;

use super::conversations::Names;
use super::page::with_parameter;
use super::traffic::{FEW_GROUPS, MANY_GROUPS, Traffic};
use super::trail::StoryRow;
use super::{Form, Page, Pager, Person, filters, non_empty, render};
use mcplane_http::server::{ApiResult, Query};

const PAGE_STORIES: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Window {
    /// Only entries older than the one with this id.
    before: Option<i64>,
    hours: Option<u16>,
    /// The first and the last day, in UTC.
    from: Option<Date>,
    to: Option<Date>,
    /// Whether the page stays as it is.
    paused: bool,
    /// Whether the summary's lists are long.
    more: bool,
}

impl Window {
    /// Every bound that is given holds.
    fn narrow(&self, filter: &mut AuditFilter) {
        // The first and the last day that a date can be lie beyond what a timestamp can.
        let at = |day: Option<Date>, time| {
            let beyond = if day?.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
            Some(TimeZone::UTC.to_timestamp(day?.to_datetime(time)).unwrap_or(beyond))
        };
        let recent = self.hours.map(|hours| Timestamp::now() - SignedDuration::from_hours(hours.into()));
        filter.since = filter.since.max(recent).max(at(self.from, Time::MIN));
        filter.until = filter.until.into_iter().chain(at(self.to, Time::MAX)).min();
    }
}

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity<'a> {
    filter: AuditFilter,
    window: Window,
    may_audit: bool,
    has_tools: bool,
    traffic: Option<Traffic<'a>>,
    /// Newest first.
    stories: Vec<Story>,
    names: Names,
    uri: &'a Uri,
    pager: Pager,
}

impl Activity<'_> {
    /// What a filter could be set to, since it matches only whole names.
    fn suggestions(&self, filter: &str) -> BTreeSet<&str> {
        let values = self.stories.iter().map(|Story { entry, .. }| match filter {
            "server" => &*entry.server,
            "tool" => entry.own_tool(),
            "subject" => &entry.subject,
            _ => &entry.conversation,
        });
        values.filter(|value| !value.is_empty()).collect()
    }

    fn row<'a>(&'a self, story: &'a Story) -> StoryRow<'a> {
        let id = non_empty(&story.entry.conversation);
        StoryRow { story, uri: self.uri, conversation: id.map(|id| self.names.conversation(id)) }
    }

    fn toggled_pause(&self) -> String {
        with_parameter(self.uri, "paused", (!self.window.paused).then(|| "true".into()))
    }
}

/// Calls are not counted by conversation.
fn summary_query(filter: &AuditFilter) -> Option<SummaryQuery> {
    let AuditFilter { event, subject, conversation, server, tool, decision, since, until } = filter.clone();
    let is_counted = conversation.is_none_or(|id| id.is_empty()) && event.is_none_or(|event| event == Event::Call);
    is_counted.then_some(SummaryQuery { subject, server, tool, decision, since, until })
}

pub async fn trail(
    Person(gateway, auth): Person,
    uri: Uri,
    Query(mut filter): Query<AuditFilter>,
    Query(window): Query<Window>,
) -> ApiResult<Page> {
    let caller = &auth.caller;
    let uri = &uri;
    window.narrow(&mut filter);
    for name in [&mut filter.server, &mut filter.tool].into_iter().flatten() {
        *name = name.trim().into();
    }
    let has_tools = caller.require_writer().is_ok();
    let mut traffic = None;
    if window.before.is_none()
        && let Some(query) = summary_query(&filter)
    {
        let summary =
            gateway.activity.summary(caller, query, if window.more { MANY_GROUPS } else { FEW_GROUPS }).await?;
        let names = summary.servers.iter().map(|group| &group.server);
        let linked_servers = names.filter(|name| gateway.servers.get(caller, name).is_ok()).cloned().collect();
        traffic = Some(Traffic { summary, since: filter.since, linked_servers, is_expanded: window.more, uri });
    }
    let (stories, older) = gateway.activity.stories(caller, filter.clone(), window.before, PAGE_STORIES).await?;
    let pager = Pager::by_id(uri, window.before.is_some(), older);
    let may_audit = caller.may_audit();
    let names = Names::of(&gateway, caller);
    Ok(Page::new("Activity", &Activity { filter, window, may_audit, has_tools, traffic, stories, names, uri, pager }))
}

#[derive(Deserialize)]
pub struct VerifyForm {
    #[serde(default)]
    checkpoint: String,
}

#[derive(Template)]
#[template(path = "verification.html")]
struct Verified {
    verification: Verification,
}

pub async fn verify(Person(gateway, auth): Person, Form(form): Form<VerifyForm>) -> ApiResult<Html<String>> {
    let verification = gateway.activity.verify(&auth.caller, non_empty(form.checkpoint.trim())).await?;
    Ok(render(&Verified { verification }))
}
