//! Which conversation an event belongs to. No change of conversation may shed a mark while the model still has what
//! it read, so the new one is told which others it continues.

use anyhow::Result;
use mcplane_gateway::hook_reports::MAX_CONTINUED;

use super::event::{Event, Kind};
use crate::chats::{ChatRecord, Chats, Matching};

pub struct Placement {
    pub conversation: String,
    pub continues: Vec<String>,
}

impl Placement {
    pub fn of(event: &Event, chats: &Chats) -> Self {
        let last = chats.records.chat(speaker(event)).map(|record| record.conversation);
        let conversation = match (chats.matching(), event.kind) {
            (Matching::NamedInCall, _) => chats.named(&event.chat),
            (Matching::WholeProcess, _) | (_, Kind::Other) => chats.current(),
            // A subagent can outlive its chat, and then calls through the one that is open.
            _ if event.subagent.is_some() => chats.current(),
            (_, Kind::Start | Kind::Fork) => last.clone().unwrap_or_else(|| chats.named(&event.chat)),
            // Gemini CLI's `/resume` has no event, so the next prompt is the first sign of it.
            (_, Kind::Prompt) => last.clone().unwrap_or_else(|| chats.current()),
        };
        let mut continues =
            if event.kind == Kind::Fork { possible_parents(event, chats) } else { Vec::from_iter(last) };
        continues.retain(|other| *other != conversation);
        Self { conversation, continues }
    }

    /// This comes after the report, so that no call is made in a conversation that still lacks its marks.
    pub fn remember(&self, event: &Event, chats: &Chats) -> Result<()> {
        let record = ChatRecord { conversation: self.conversation.clone(), folder: event.folder.clone() };
        chats.records.set_chat(speaker(event), &record)?;
        let may_switch = chats.matching() == Matching::OpenChat && event.kind != Kind::Other;
        if may_switch && chats.current() != self.conversation {
            chats.open(&self.conversation)?;
        }
        if event.kind == Kind::Start {
            chats.records.prune();
        }
        Ok(())
    }
}

fn speaker(event: &Event) -> &str {
    event.subagent.as_ref().unwrap_or(&event.chat)
}

/// A fork whose parent is not named could come from any chat of its folder or, if that has had none, of another.
fn possible_parents(event: &Event, chats: &Chats) -> Vec<String> {
    if let Some(parent) = event.parent() {
        return vec![chats.records.chat(&parent).map_or_else(|| chats.named(&parent), |record| record.conversation)];
    }
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        chats.records.all_chats().into_iter().partition(|record| record.folder == event.folder);
    let candidates = if here.is_empty() { elsewhere } else { here };
    let recorded = candidates.into_iter().map(|record| record.conversation);
    std::iter::once(chats.current()).chain(recorded).take(MAX_CONTINUED).collect()
}
