//! One conversation's page: what holds in it now, and what has happened in it, in order.

use std::collections::BTreeSet;

use askama::Template;
use http::Uri;
use jiff::Timestamp;
use mcplane_decision::audit::{AuditEntry, AuditFilter, Event};
use mcplane_decision::summary::Ending;
use mcplane_decision::{Conversation, Grant, GrantScope, Permission, Taint};
use mcplane_gateway::activity::Story;
use serde::Deserialize;

use super::conversations::{Names, granted};
use super::trail::StoryRow;
use super::{Page, Pager, Person, filters};
use mcplane_http::server::{ApiResult, Query};

const PAGE_STORIES: usize = 200;

#[derive(Deserialize)]
pub struct Wanted {
    subject: Option<String>,
    id: String,
    /// Only entries older than the one with this id.
    before: Option<i64>,
}

enum Moment {
    Story(Box<Story>),
    Mark(&'static str, Taint),
}

impl Moment {
    fn time(&self) -> Timestamp {
        match self {
            Self::Story(story) => story.steps.first().map_or(story.entry.time, |step| step.time),
            Self::Mark(_, mark) => mark.time,
        }
    }
}

#[derive(Template)]
#[template(path = "conversation.html")]
struct Told {
    title: String,
    held: Conversation,
    /// Those that hold in all of the subject's conversations.
    destinations: Vec<Grant>,
    moments: Vec<Moment>,
    activity: Uri,
    pager: Pager,
}

fn listed(items: impl IntoIterator<Item = String>, none: &str) -> String {
    let items = Vec::from_iter(BTreeSet::from_iter(items));
    if items.is_empty() { none.into() } else { items.join(", ") }
}

impl Told {
    fn row<'a>(&'a self, story: &'a Story) -> StoryRow<'a> {
        StoryRow { story, uri: &self.activity, conversation: None }
    }

    fn granted(&self, is_always: bool) -> String {
        let all = self.held.grants.iter().chain(&self.destinations);
        let grants = all.filter(|grant| (grant.scope == GrantScope::Always) == is_always);
        listed(grants.map(granted), "No server or tool.")
    }

    fn sent_to(&self) -> String {
        let entries = self.moments.iter().filter_map(|moment| match moment {
            Moment::Story(story) => Some(&story.entry),
            Moment::Mark(..) => None,
        });
        let sent = entries.filter(|entry| entry.event == Event::Call && Ending::of(entry).was_sent());
        let places = |entry: &AuditEntry| match &entry.details.destinations[..] {
            [] => vec![format!("the server {}", entry.server)],
            named => named.iter().map(|place| format!("{place} through {}", entry.server)).collect(),
        };
        listed(sent.filter(|entry| !entry.server.is_empty()).flat_map(places), "Nothing has been sent.")
    }
}

/// The marks of one kind that the stories tell of, which are newest first. The one that holds now is added if they tell
/// of none since the taint was last cleared, as when it came from a list or from the agent's own tools.
fn marks(stories: &[Story], of: fn(&Story) -> &[Taint], current: Option<&Taint>) -> Vec<Taint> {
    let mut since_clearing = stories.iter().take_while(|story| story.entry.details.reason != "taint_cleared");
    let is_told = since_clearing.any(|story| !of(story).is_empty());
    let mut marks = Vec::from_iter(stories.iter().flat_map(of).cloned());
    marks.extend(current.filter(|_| !is_told).cloned());
    // The store keeps milliseconds.
    marks.sort_by_key(|mark| (mark.time.as_millisecond(), mark.credential.is_some()));
    marks.dedup_by_key(|mark| (mark.time.as_millisecond(), mark.server.clone(), mark.tool.clone()));
    marks
}

pub async fn show(Person(gateway, auth): Person, uri: Uri, Query(wanted): Query<Wanted>) -> ApiResult<Page> {
    let caller = &auth.caller;
    let held = gateway.conversations.get(caller, wanted.subject.as_deref(), &wanted.id).await?;
    let mut destinations = gateway.conversations.standing_grants(caller, Some(&held.subject)).await?;
    destinations.retain(|grant| matches!(grant.permission, Permission::Destination(..)));
    let subject = Some(held.subject.to_string());
    let filter = AuditFilter { subject, conversation: Some(wanted.id), ..AuditFilter::default() };
    let (stories, older) = gateway.activity.stories(caller, filter, wanted.before, PAGE_STORIES).await?;

    let is_newest = wanted.before.is_none();
    let taints = marks(&stories, |story| &story.taints, held.taint.as_ref().filter(|_| is_newest));
    let sensitive = marks(&stories, |story| &story.sensitive, held.sensitive.as_ref().filter(|_| is_newest));
    let mut moments = Vec::from_iter(stories.into_iter().rev().map(|story| Moment::Story(story.into())));
    moments.extend(taints.into_iter().map(|mark| Moment::Mark("Tainted", mark)));
    moments.extend(sensitive.into_iter().map(|mark| Moment::Mark("Marked sensitive", mark)));
    moments.sort_by_key(Moment::time);

    let title = Names::of(&gateway, caller).conversation(&held.id);
    let pager = Pager::by_id(&uri, wanted.before.is_some(), older);
    let activity = Uri::from_static("/activity");
    Ok(Page::new("Conversation", &Told { title, held, destinations, moments, activity, pager }))
}
