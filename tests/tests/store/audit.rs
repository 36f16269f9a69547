use mcplane_decision::audit::{AuditDecision, AuditEntry, AuditFilter};

use crate::{at, on_both};

#[tokio::test]
async fn the_trail_keeps_its_order_through_batches_filters_and_pruning() {
    on_both(async |store| {
        let entry = |number: i64| AuditEntry {
            time: at(number),
            subject: ["ann", "bob"][number as usize % 2].into(),
            tool: number.to_string(),
            decision: if number % 10 == 0 { AuditDecision::Deny } else { AuditDecision::Allow },
            ..Default::default()
        };
        // Enough for a statement of each size.
        store.append_audit(Vec::from_iter((0..75).map(entry)).into()).await.unwrap();
        let read = async |filter: AuditFilter, from, forward, limit| {
            let entries = store.audit(&filter, from, forward, limit).await.unwrap();
            Vec::from_iter(entries.iter().map(|entry| entry.tool.parse::<i64>().unwrap()))
        };
        let all = async || read(AuditFilter::default(), 0, true, 100).await;
        assert_eq!(all().await, Vec::from_iter(0..75));
        let newest = store.newest_audit_id().await.unwrap();
        assert_eq!(read(AuditFilter::default(), newest, false, 2).await, [73, 72]);
        let denied = AuditFilter { decision: Some(AuditDecision::Deny), since: Some(at(50)), ..Default::default() };
        assert_eq!(read(denied, i64::MAX, false, 100).await, [70, 60, 50]);
        let bobs = AuditFilter { subject: Some("bob".into()), until: Some(at(5)), ..Default::default() };
        assert_eq!(read(bobs, 0, true, 100).await, [1, 3, 5]);

        store.prune_audit(at(60), 100).await.unwrap();
        assert_eq!(all().await, Vec::from_iter(60..75));
        store.prune_audit(at(0), 0).await.unwrap();
        store.append_audit(vec![entry(99)].into()).await.unwrap();
        assert_eq!((all().await, store.newest_audit_id().await.unwrap()), (vec![99], newest + 1));
    })
    .await;
}
