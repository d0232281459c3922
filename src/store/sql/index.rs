//! Finding runs, and their leases, in the runs table.

use std::sync::Arc;

use async_trait::async_trait;

use super::{SqlStore, schema::Tables};
use crate::{
    database::{Column, Dialect, Row},
    error::{Error, Result},
    journal::{CONVERSATION, Detail, Millis, Nonce, ORDINAL_TIME_MASK, SCHEDULE, searchable},
    store::{
        Candidate, Filter, FoundRun, Head, HeldRun, Hint, HintReceiver, Index, Page, Places, Room, Tally, WorkflowKey,
        filter::is_plain_in_like,
    },
};

impl Tables {
    /// Returns the condition for a part of an id. It may let through more runs than the filter matches, unless
    /// [`Filter::is_exact_in_sql`].
    fn id_may_contain(&self, part: &str) -> String {
        let (id, bytes) = match self.dialect {
            Dialect::MySql => ("CONVERT(id USING utf8mb4)", "LENGTH(id) > CHAR_LENGTH(CONVERT(id USING utf8mb4))"),
            Dialect::Postgres => ("id", "OCTET_LENGTH(id) > LENGTH(id)"),
            Dialect::Sqlite => ("id", "LENGTH(CAST(id AS BLOB)) > LENGTH(id)"),
        };
        let part = searchable(part);
        let pattern = self.dialect.text(&format!("%{}%", part.replace(|letter| !is_plain_in_like(letter), "%")));
        let like = format!("REPLACE(REPLACE(REPLACE(LOWER({id}), ' ', ''), '-', ''), '_', '') LIKE {pattern}");
        if part.is_ascii() { like } else { format!("{like} AND {bytes}") }
    }

    fn conditions(&self, filter: &Filter) -> String {
        let dialect = self.dialect;
        let one_of = |column: &str, values: Vec<String>| {
            (!values.is_empty()).then(|| format!("{column} IN ({})", values.join(",")))
        };
        let beyond = if filter.newest_first { "<" } else { ">" };
        let conditions = [
            one_of("status", filter.statuses.iter().map(|status| dialect.text(status.label())).collect()),
            one_of("id", filter.ids.iter().map(|id| dialect.text(id)).collect()),
            one_of("workflow", filter.workflows.iter().map(|workflow| dialect.text(workflow)).collect())
                .or_else(|| Some(format!("workflow NOT IN ('{CONVERSATION}', '{SCHEDULE}')"))),
            filter.id_part.as_deref().map(|part| self.id_may_contain(part)),
            filter.asking.then(|| "asking = 1".into()),
            filter.updated_before.map(|before| format!("updated_at <= {before}")),
            filter.updated_since.map(|since| format!("updated_at >= {since}")),
            filter.is_settled.then(|| "wake_at IS NULL".into()),
            filter.after.map(|after| format!("nonce {beyond} {}", dialect.bytes(&after.0))),
        ];
        let labels = filter.labels.iter().map(|(name, value)| {
            let (name, value) = (dialect.text(name), dialect.text(value));
            format!("nonce IN (SELECT run FROM {} WHERE name = {name} AND value = {value})", self.labels)
        });
        conditions.into_iter().flatten().chain(labels).fold("1 = 1".into(), |all, condition| all + " AND " + &condition)
    }
}

#[async_trait]
impl Index for SqlStore {
    async fn find(&self, run_id: &str, detail: Detail) -> Result<Option<FoundRun>> {
        Ok(self.find_runs(&self.tables.run_query(run_id), detail).await?.pop())
    }

    async fn entries(&self, nonce: Nonce, start: u64, rows: usize) -> Result<Page> {
        self.read_page(nonce, start, rows).await
    }

    async fn page(&self, filter: &Filter, limit: usize) -> Result<Vec<(FoundRun, Option<Page>)>> {
        let (conditions, order) = (self.tables.conditions(filter), if filter.newest_first { "DESC" } else { "ASC" });
        let runs = format!(
            "SELECT nonce, id FROM {} WHERE {conditions} ORDER BY nonce {order} LIMIT {limit}",
            self.tables.runs
        );
        let runs = self.find_runs(&runs, Detail::Overview).await?;
        let entries = self.listed_entries(&runs).await?;
        let mut page: Vec<_> = runs.into_iter().zip(entries).collect();
        if filter.newest_first {
            page.reverse();
        }
        Ok(page)
    }

    async fn due(
        &self,
        wanted: &[WorkflowKey],
        now: Millis,
        limit: usize,
        reserved_too: bool,
    ) -> Result<Vec<Candidate>> {
        self.due_runs(wanted, now, limit, reserved_too).await
    }

    async fn places(&self) -> Result<Option<&dyn Places>> {
        Ok(self.session().ready().await?.has_queue().then_some(self))
    }

    async fn has_queued(&self, now: Millis) -> Result<bool> {
        Ok(self.session().ready().await?.has_queue() && self.expire_timers(now).await?)
    }

    async fn queued(&self, wanted: &[WorkflowKey], limit: usize, room: Room<'_>) -> Result<Vec<Candidate>> {
        self.queued_runs(wanted, limit, room).await
    }

    async fn must_wait_for_turn(
        &self,
        conversation: &str,
        started: (Millis, Nonce),
        has_children: bool,
        now: Millis,
    ) -> Result<bool> {
        self.has_run_ahead(conversation, started, has_children, now).await
    }

    async fn tally(&self, filter: &Filter) -> Result<Vec<Tally>> {
        let (Tables { runs, queue, .. }, conditions) = (&self.tables, self.tables.conditions(filter));
        let due_at = match self.session().ready().await?.has_queue() {
            true => format!(
                "CASE WHEN status IN ('queued', 'waiting', 'compensating') THEN COALESCE(wake_at, \
                 (SELECT MIN(q.ordinal & {}) FROM {queue} q WHERE q.run = r.nonce)) ELSE wake_at END",
                ORDINAL_TIME_MASK
            ),
            false => "wake_at".into(),
        };
        // MySQL's bit operations give unsigned numbers.
        let integer = if self.tables.dialect == Dialect::MySql { "SIGNED" } else { "BIGINT" };
        let sql = format!(
            "SELECT workflow, status, COUNT(*), CAST(MIN({due_at}) AS {integer}) FROM {runs} r WHERE {conditions} \
             GROUP BY workflow, status"
        );
        let rows = self.session().read(sql, &[Column::Text, Column::Text, Column::Int, Column::Int]).await?.rows;
        let tally = |row: &Row| Tally {
            workflow: row.text(0).into(),
            status: row.text(1).into(),
            count: row.int(2).unwrap_or(0) as u64,
            due_at: row.int(3),
        };
        Ok(rows.iter().map(tally).collect())
    }

    async fn unreserve(&self, run_id: &str) -> Result<()> {
        let Tables { dialect, runs, .. } = &self.tables;
        if *dialect != Dialect::Sqlite {
            let update = format!("UPDATE {runs} SET reserved_until = NULL WHERE id = {}", dialect.text(run_id));
            self.session().write(vec![update]).await?;
        }
        Ok(())
    }

    async fn reserve(&self, runs: Vec<Candidate>, limit: usize) -> Result<Vec<Candidate>> {
        self.reserve_runs(runs, limit).await
    }

    async fn held(&self, wanted: &[WorkflowKey]) -> Result<Vec<HeldRun>> {
        self.held_runs(wanted).await
    }

    async fn count(&self, filter: &Filter) -> Result<u64> {
        let sql = format!("SELECT COUNT(*) FROM {} WHERE {}", self.tables.runs, self.tables.conditions(filter));
        Ok(self.session().read(sql, &[Column::Int]).await?.rows[0].int(0).unwrap_or(0) as u64)
    }

    async fn delete_matching(&self, filter: &Filter, limit: usize) -> Result<u64> {
        let (Tables { dialect, runs, entries, labels, .. }, conditions) =
            (&self.tables, self.tables.conditions(filter));
        let find = format!("SELECT nonce FROM {runs} WHERE {conditions} LIMIT {limit}");
        let mut rows = self.session().read(find, &[Column::Bytes]).await?.rows;
        let nonces = rows.iter_mut().map(|row| dialect.bytes(&row.take_bytes(0))).collect::<Vec<_>>().join(",");
        if nonces.is_empty() {
            return Ok(0);
        }
        // The conditions are checked again, since a failed run may have been resumed meanwhile.
        let orphans = |table| {
            format!(
                "DELETE FROM {table} WHERE run IN ({nonces}) AND run NOT IN (SELECT nonce FROM {runs} \
                 WHERE nonce IN ({nonces}))"
            )
        };
        let deletes = vec![
            format!("DELETE FROM {runs} WHERE nonce IN ({nonces}) AND {conditions}"),
            orphans(entries),
            orphans(labels),
        ];
        if self.session().write(deletes).await?[0] == rows.len() as u64 {
            return Ok(rows.len() as u64);
        }
        // The transaction may have been sent twice, so the runs that are left are counted.
        let left = format!("SELECT nonce FROM {runs} WHERE nonce IN ({nonces})");
        Ok((rows.len() - self.session().read(left, &[Column::Bytes]).await?.rows.len()) as u64)
    }

    async fn renew_leases(&self, tokens: &[u64], lease: Millis) -> Result<()> {
        let Tables { dialect, runs, .. } = &self.tables;
        let count = tokens.len();
        let tokens = tokens.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let set = format!("SET lease_until = {} + {lease}", dialect.now());
        // A row that someone's open transaction has locked is passed over. That lock stops a takeover too. The
        // limit keeps MySQL from merging this query into the update, which would wait.
        let free = format!("SELECT nonce FROM {runs} WHERE owner IN ({tokens}) LIMIT {count} FOR UPDATE SKIP LOCKED");
        let statements = match dialect {
            Dialect::Sqlite => vec![format!("UPDATE {runs} {set} WHERE owner IN ({tokens})")],
            Dialect::Postgres => vec![
                "SET LOCAL synchronous_commit = off".into(),
                format!("UPDATE {runs} {set} WHERE nonce = ANY (ARRAY({free}))"),
            ],
            Dialect::MySql => vec![format!(
                "UPDATE ({free}) AS free STRAIGHT_JOIN {runs} r FORCE INDEX (PRIMARY) ON r.nonce = free.nonce {set}"
            )],
        };
        let update = statements.len() - 1;
        match self.session().write_renewal(statements).await?[update] == count as u64 {
            true => Ok(()),
            false => Err(Error::Blocked("a run's row is locked, or has another owner".into())),
        }
    }

    async fn changed(&self, heads: &[Head]) -> Result<Vec<usize>> {
        self.changed_runs(heads).await
    }

    fn notify(&self, hint: Hint) {
        if self.tables.dialect == Dialect::Postgres {
            self.notifier.get(Arc::default).notify(&self.per_process().0, hint);
        }
    }

    fn listen(&self, receiver: &Arc<dyn HintReceiver>) {
        if self.tables.dialect == Dialect::Postgres {
            self.session().listener.keep(&self.address, || self.tables.channel(), receiver);
        }
    }

    async fn has_open_transactions(&self, run_id: &str) -> Result<bool> {
        Ok(!self.ending_statements(run_id).await?.is_empty())
    }

    async fn end_open_transactions(&self, run_id: &str) -> Result<()> {
        let mut outcome = Ok(());
        for statement in self.ending_statements(run_id).await? {
            outcome = outcome.and(self.session().read(statement, &[]).await.map(drop));
        }
        outcome
    }

    async fn lease_has_ended(&self, nonce: Nonce) -> Result<bool> {
        let Tables { dialect, runs, .. } = &self.tables;
        let live = format!(
            "SELECT 1 FROM {runs} WHERE nonce = {} AND lease_until > {}",
            dialect.bytes(&nonce.0),
            dialect.now()
        );
        Ok(self.session().read(live, &[Column::Int]).await?.rows.is_empty())
    }
}
