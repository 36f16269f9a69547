//! What depends on time or on the moment at which a call is abandoned. The rest is tested from outside.

use std::sync::Arc;
use std::task::Poll;

use futures::StreamExt;
use futures::future::{join_all, poll_fn};
use futures::stream::FuturesUnordered;
use http::HeaderValue;
use mcplane_crds::instance::Role;
use mcplane_decision::{CredentialId, Subject};
use mcplane_store::{Grant, Store};
use mcplane_upstream::catalog::Naming;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::caller::{Caller, Kind};
use crate::identity::Auth;
use crate::pipeline::{Conversation, Turns};

struct Court {
    store: Arc<Store>,
    turns: Turns,
    auth: Auth,
    conversation: Conversation,
    directory: tempfile::TempDir,
}

fn minute(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(1000 + number)
}

impl Court {
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store =
            Store::open(mcplane_store::Location::File(&directory.path().join("test.db")), &[7; 32]).await.unwrap();
        let caller = Caller {
            credential: CredentialId::new("c1"),
            subject: Subject::new("ann"),
            role: Role::Writer,
            kind: Kind::Agent,
            groups: vec![],
            form_approval: false,
            toolset: None,
            jwt: None,
        };
        let conversation = Conversation::implicit(&caller);
        let auth =
            Auth { caller: caller.into(), authorization: HeaderValue::from_static(""), host: None, traceparent: None };
        Self { store: store.into(), turns: Turns::default(), auth, conversation, directory }
    }

    fn call_in<'a>(&'a self, conversation: &'a Conversation) -> Call<'a> {
        Call {
            auth: &self.auth,
            conversation,
            method: TOOL_CALL,
            server: "s",
            name: "t",
            naming: Naming::Own,
            arguments: "{}",
            mirror: None,
            toolset: None,
        }
    }

    async fn call(&self, write: Option<&str>, now: Timestamp) -> Ruling {
        let call = self.call_in(&self.conversation);
        let case = Case { write, taints: true, standing: Standing::default(), ..Case::own(&call) };
        let mut transaction = self.store.begin().await.unwrap();
        let ruling = judge(&mut transaction, &case, now).await.unwrap();
        transaction.commit().await.unwrap();
        ruling
    }

    /// A write that needs no consent, and no review unless its conversation is tainted. Returns whether it is allowed.
    async fn first_write(&self, id: String) -> bool {
        let conversation = Conversation::existing(&id).unwrap();
        let call = self.call_in(&conversation);
        let case = Case { write: Some("digest"), taints: true, ..Case::own(&call) };
        matches!(self.turns.judge(&self.store, &case).await.unwrap().0, Ruling::Allow(_))
    }

    async fn ask(&self, write: Option<&str>, now: Timestamp) -> Approval {
        match self.call(write, now).await {
            Ruling::Ask(approval) => approval,
            _ => panic!("nobody was asked"),
        }
    }

    async fn consent(&self, Approval { id, subject, conversation, server, identity, created_at, .. }: Approval) {
        let (tool, definition, granted_by) = (String::new(), String::new(), "ann".into());
        let grant =
            Grant { id, subject, conversation, server, identity, tool, definition, granted_by, granted_at: created_at };
        let mut transaction = self.store.begin().await.unwrap();
        transaction.add_grant(&grant).await.unwrap();
        transaction.commit().await.unwrap();
    }
}

#[tokio::test]
async fn thirty_idle_minutes_end_consent_and_leave_the_taint() {
    let court = Court::new().await;
    court.consent(court.ask(None, minute(0)).await).await;
    for busy in [1, 29, 58] {
        assert!(matches!(court.call(None, minute(busy)).await, Ruling::Allow(_)), "minute {busy}");
    }
    let again = court.ask(None, minute(88)).await;
    assert_eq!(again.kind, ApprovalKind::ExternalTools);
    court.consent(again).await;
    assert_eq!(court.ask(Some("digest"), minute(89)).await.kind, ApprovalKind::WriteReview);
}

#[tokio::test]
async fn a_question_is_shared_until_it_expires() {
    let court = Court::new().await;
    let first = court.ask(None, minute(0)).await;
    assert_eq!(court.ask(None, minute(14)).await.id, first.id);
    assert_ne!(court.ask(None, minute(15)).await.id, first.id);
}

#[tokio::test]
async fn calls_that_arrive_together_share_a_write() {
    let court = Court::new().await;
    let written = || court.directory.path().join("test.db-wal").metadata().unwrap().len();
    let start = written();
    for number in 0..40 {
        assert!(court.first_write(format!("alone-{number}")).await);
    }
    let middle = written();
    assert_eq!(join_all((0..40).map(|number| court.first_write(format!("together-{number}")))).await, [true; 40]);
    assert!((written() - middle) * 10 < middle - start, "{start} {middle} {}", written());
}

#[tokio::test]
async fn an_abandoned_call_costs_the_others_neither_their_leave_nor_their_taint() {
    let (court, mut random, mut abandoned) = (Court::new().await, StdRng::seed_from_u64(1), 0);
    for round in 0..40 {
        let calls = (0..8).map(|number| {
            let id = format!("{round}-{number}");
            let (mut call, mut polls) = (Box::pin(court.first_write(id.clone())), random.random_range(1..30));
            poll_fn(move |context| {
                polls -= 1;
                if polls == 0 {
                    Poll::Ready(None)
                } else {
                    call.as_mut().poll(context).map(|is| Some((id.clone(), is)))
                }
            })
        });
        // Each is dropped as it ends, and woken only for its own sake.
        let outcomes: Vec<_> = calls.collect::<FuturesUnordered<_>>().collect().await;
        abandoned += outcomes.iter().filter(|outcome| outcome.is_none()).count();
        let mut records = court.store.begin().await.unwrap();
        for (id, is_allowed) in outcomes.into_iter().flatten() {
            assert!(is_allowed && records.taint("ann", &id).await.unwrap().is_some(), "{id}");
        }
    }
    assert!((20..300).contains(&abandoned), "{abandoned} of 320 were abandoned");
}

#[tokio::test]
async fn a_limit_of_pending_approvals_is_a_ruling_for_the_credential_and_then_for_the_subject() {
    let court = Court::new().await;
    let call = court.call_in(&court.conversation);
    let first = Case::own(&call).question(ApprovalKind::ExternalTools, None, None, minute(0));
    let mut transaction = court.store.begin().await.unwrap();
    let mut refusal = async |credential: u32| {
        let asked =
            Approval { id: random_id(), question: random_id(), credential: credential.to_string(), ..first.clone() };
        match consult(&mut transaction, asked).await.unwrap() {
            Err(Ruling::Ask(_)) => None,
            Err(Ruling::Forbidden(problem)) => Some(problem.detail),
            _ => panic!("neither asked nor refused"),
        }
    };
    for credential in 0..10 {
        for _ in 0..100 {
            assert_eq!(refusal(credential).await, None);
        }
        assert!(refusal(credential).await.unwrap().contains("100 approvals for this credential"));
    }
    assert!(refusal(10).await.unwrap().contains("1000 approvals for the user's"));
}
