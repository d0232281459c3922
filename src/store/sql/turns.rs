//! Whose turn it is in a conversation.

use super::{SqlStore, schema::Tables};
use crate::{
    database::Column,
    error::Result,
    journal::{CONVERSATION_LABEL, Millis, Nonce, Start},
};

/// Only this many of a conversation's latest runs are looked at, so that a turn does not cost more with each.
const RECENT_RUNS: usize = 1_000;
/// The labels table lists a conversation's child runs under this name too. It is no label of the run itself.
const CHILD_LABEL: &str = "perdure/child_in_conversation";

/// Returns the further row of the labels table that a child in a conversation has, as its name and value.
pub(super) fn child_label(start: &Start) -> Option<(&str, &str)> {
    start.parent.as_ref().and(start.conversation()).map(|conversation| (CHILD_LABEL, conversation))
}

impl SqlStore {
    pub(super) async fn has_run_ahead(
        &self,
        conversation: &str,
        (created_at, nonce): (Millis, Nonce),
        has_children: bool,
        now: Millis,
    ) -> Result<bool> {
        let Tables { dialect, runs, labels, queue, .. } = &self.tables;
        let (now, conversation) = (dialect.later_of_now_and(now), dialect.text(conversation));
        let is_queued = match self.session().ready().await?.has_queue() {
            true => format!(" OR (SELECT MIN(q.timer) FROM {queue} q WHERE q.run = r.nonce) <= {now}"),
            false => String::new(),
        };
        let first_active = |label: &str, of_label: &str, of_run: &str| {
            format!(
                "SELECT * FROM (SELECT 1 AS found FROM (SELECT run FROM {labels} WHERE name = '{label}' \
                 AND value = {conversation}{of_label} ORDER BY run DESC LIMIT {RECENT_RUNS}) AS l WHERE (SELECT 1 \
                 FROM {runs} r WHERE r.nonce = l.run{of_run} \
                 AND (r.owner IS NOT NULL OR r.wake_at <= {now}{is_queued})) = 1 LIMIT 1) AS active"
            )
        };
        // The two orders differ only for runs of the same moment. Neither of those then waits for the other.
        let is_earlier = format!(" AND run < {}", dialect.bytes(&nonce.0));
        let mut sql = first_active(CONVERSATION_LABEL, &is_earlier, &format!(" AND r.created_at <= {created_at}"));
        // One statement sees a child's result either before or after it is handed to its parent.
        if !has_children {
            sql += &format!(" UNION ALL {}", first_active(CHILD_LABEL, "", ""));
        }
        Ok(!self.read_in_index_order(&sql, &[Column::Int]).await?.is_empty())
    }
}
