use futures::future::join_all;
use mcplane_store::{Approval, ApprovalState, ConversationFilter, Grant, Taint};
use serde_json::json;

use crate::{at, on_both};

fn grant(id: &str, subject: &str, conversation: &str) -> Grant {
    Grant {
        id: id.into(),
        subject: subject.into(),
        conversation: conversation.into(),
        server: "web".into(),
        identity: "first".into(),
        tool: String::new(),
        definition: String::new(),
        granted_by: "ops".into(),
        granted_at: at(0),
    }
}

fn taint(tool: &str, second: i64) -> Taint {
    Taint { server: "web".into(), tool: tool.into(), time: at(second) }
}

fn approval(id: &str, subject: &str, second: i64) -> Approval {
    let approval = json!({
        "id": id, "kind": "write_review", "subject": subject, "credential": id, "conversation": "chat",
        "question": subject, "call": "",
        "server": "web", "identity": "", "destination": "", "tool": "write", "definition": "", "arguments": "{\"a\":1}",
        "exempt_tools": [], "state": "pending", "created_at": at(second), "expires_at": at(second + 10),
    });
    serde_json::from_value(approval).unwrap()
}

#[tokio::test]
async fn transactions_for_one_subject_take_turns_and_a_dropped_one_leaves_nothing() {
    on_both(async |store| {
        store.begin().await.unwrap().add_taint("ann", &["chat"], &taint("undone", 0)).await.unwrap();
        let race = (0..6).map(async |number| {
            let mut transaction = store.begin_for("ann").await.unwrap();
            let was_clean = transaction.taint("ann", "chat").await.unwrap().is_none();
            transaction.add_taint("ann", &["chat"], &taint("read", number)).await.unwrap();
            transaction.commit().await.unwrap();
            was_clean.then_some(taint("read", number))
        });
        let firsts = Vec::from_iter(join_all(race).await.into_iter().flatten());
        assert_eq!(firsts, [store.begin().await.unwrap().taint("ann", "chat").await.unwrap().unwrap()]);
    })
    .await;
}

#[tokio::test]
async fn grants_and_taints_are_their_subjects_own_and_removing_one_moves_the_epoch() {
    on_both(async |store| {
        let grants = [grant("a", "ann", "chat"), grant("b", "ann", ""), grant("c", "bob", "chat")];
        let mut records = store.begin().await.unwrap();
        for grant in grants.iter().chain([&grant("again", "ann", "chat")]) {
            records.add_grant(grant).await.unwrap();
        }
        records.add_taint("bob", &["later"], &taint("read", 5)).await.unwrap();
        assert_eq!(records.grants_for("ann", "chat", "first").await.unwrap().len(), 2);
        assert_eq!(records.grants_for("ann", "other", "first").await.unwrap(), grants[1..2]);
        assert_eq!(records.grants_for("ann", "chat", "second").await.unwrap(), []);
        records.commit().await.unwrap();
        assert_eq!(store.standing_grants(None).await.unwrap(), grants[1..2]);
        let listed = async |subject, text, skip| {
            let page = store.conversations(ConversationFilter { subject, text, skip, limit: 2 }, at(-1)).await.unwrap();
            Vec::from_iter(page.iter().map(|it| format!("{} {} {}", it.subject, it.id, it.grants.len())))
        };
        assert_eq!(listed(None, "", 0).await, ["bob later 0", "ann chat 2"]);
        assert_eq!(listed(Some("bob"), "", 1).await, ["bob chat 1"]);
        assert_eq!((listed(None, "LATE", 0).await.len(), listed(None, "l_te", 0).await.len()), (1, 0));

        let mut records = store.begin().await.unwrap();
        assert_eq!(store.epoch(), 0);
        records.remove_grants_in("ann", "chat").await.unwrap();
        assert!(store.epoch() > 0);
        assert_eq!(records.remove_grant(Some("bob"), "b").await.unwrap(), None);
        assert_eq!(records.remove_grant(None, "c").await.unwrap().as_ref(), Some(&grants[2]));
        records.clear_taint("bob", "later").await.unwrap();
        assert_eq!(records.grants_in("ann", "").await.unwrap(), grants[1..2]);
        records.commit().await.unwrap();
        assert_eq!(listed(None, "", 0).await, [""; 0]);
    })
    .await;
}

#[tokio::test]
async fn an_approval_counts_until_it_is_decided_lapses_or_expires() {
    on_both(async |store| {
        let mut records = store.begin().await.unwrap();
        for (id, subject, second) in [("late", "ann", 5), ("early", "ann", 0), ("bobs", "bob", 2)] {
            records.put_approval(&approval(id, subject, second)).await.unwrap();
        }
        records.commit().await.unwrap();
        let pending = async |subject, second, skip| {
            let page = store.pending_approvals(subject, at(second), skip, 2).await.unwrap();
            Vec::from_iter(page.into_iter().map(|approval| approval.id))
        };
        assert_eq!([pending(None, 9, 0).await, pending(None, 9, 2).await].concat(), ["early", "bobs", "late"]);
        assert_eq!(pending(Some("ann"), 10, 0).await, ["late"]);
        assert_eq!(store.count_pending_approvals(None, at(10)).await.unwrap(), 2);

        let mut records = store.begin().await.unwrap();
        records.put_approval(&Approval { state: ApprovalState::Allowed, ..approval("late", "ann", 5) }).await.unwrap();
        assert_eq!(records.count_pending("ann", "early", at(6)).await.unwrap(), (1, 1));
        assert_eq!(records.count_pending("ann", "late", at(6)).await.unwrap(), (1, 0));
        for (conversation, ids) in [("chat", &["early"][..]), ("", &["early"]), ("other", &[])] {
            assert_eq!(records.pending_in("ann", conversation, at(6)).await.unwrap(), ids);
        }
        assert_eq!(records.live_approvals("ann", at(6)).await.unwrap().len(), 2);
        records.lapse_approvals("ann", "chat", ApprovalState::Allowed).await.unwrap();
        let live = records.live_approvals("ann", at(6)).await.unwrap();
        assert_eq!(Vec::from_iter(live.iter().map(|it| (&*it.id, &*it.arguments))), [("early", r#"{"a":1}"#)]);
        records.commit().await.unwrap();

        store.prune_approvals(at(11)).await.unwrap();
        assert!(store.approval("early").await.unwrap().is_none() && store.approval("bobs").await.unwrap().is_some());
    })
    .await;
}

#[tokio::test]
async fn pruning_keeps_every_taint_and_forgetting_takes_the_grants_along() {
    on_both(async |store| {
        let mut records = store.begin().await.unwrap();
        let all =
            [("ann", "idle", 0), ("ann", "old", 5), ("ann", "new", 9), ("ann", "carried:a", 5), ("bob", "old", 5)];
        for (subject, id, second) in all {
            records.add_grant(&grant(&format!("{subject} {id}"), subject, id)).await.unwrap();
            records.add_taint(subject, &[id], &taint("read", second)).await.unwrap();
            records.mark_active(subject, id, at(second)).await.unwrap();
        }
        records.commit().await.unwrap();
        let held = async || {
            let (mut records, mut found) = (store.begin().await.unwrap(), Vec::new());
            for (subject, id, _) in all {
                let is_tainted = records.taint(subject, id).await.unwrap().is_some();
                found.push((is_tainted, records.grants_in(subject, id).await.unwrap().len()));
            }
            found
        };
        store.prune_activity(at(1)).await.unwrap();
        assert_eq!(held().await, [(true, 0), (true, 1), (true, 1), (true, 1), (true, 1)]);
        assert_eq!(store.begin().await.unwrap().last_active("ann", "idle").await.unwrap(), None);
        store.forget_conversations("ann", at(6)).await.unwrap();
        assert_eq!(held().await, [(false, 0), (false, 0), (true, 1), (true, 1), (true, 1)]);
    })
    .await;
}
