//! Runs a query on MySQL or MariaDB, in a read-only transaction.

use std::time::Instant;

use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, Executor, MySql, MySqlConnection, Row, SqlSafeStr, Statement, Type, TypeInfo, ValueRef,
    error::DatabaseError,
    mysql::{MySqlDatabaseError, MySqlRow},
};

use super::rows::{Datum, QueryErrorKind, QueryLimits, Rows};

/// Returns the rows and whether the connection can be used again, or `None` if the query ran into its timeout.
pub async fn run(
    connection: &mut MySqlConnection,
    sql: &str,
    limits: QueryLimits,
    sql_mode: Option<&String>,
) -> sqlx::Result<Option<(Rows, bool)>> {
    // A mode holds only the server's own keywords, so it needs no escaping. The empty mode is sent as zero, which works
    // even where an empty string is NULL.
    let mode = sql_mode.map_or(String::new(), |mode| match &**mode {
        "" => ", sql_mode = 0".into(),
        mode => format!(", sql_mode = '{mode}'"),
    });
    // MariaDB and MySQL each read the comment that is meant for it.
    let (seconds, began) = (limits.timeout.as_secs_f64().min(31_536_000.0), Instant::now());
    let begin = format!(
        "SET /*M! max_statement_time = {seconds}, */ /*!50708 max_execution_time = {}, */ lock_wait_timeout = \
         {}{mode}; START TRANSACTION READ ONLY",
        limits.timeout.as_millis().min(u32::MAX.into()),
        seconds.ceil()
    );
    sqlx::raw_sql(AssertSqlSafe(begin)).execute(&mut *connection).await?;
    let mut rows = Rows::default();
    let mut stream = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(&mut *connection);
    while let Some(row) = stream.try_next().await? {
        if !rows.take(&row, limits, |index| datum(&row, index))? {
            // The connection is not reused, since closing it is the one way to stop the remaining rows.
            return Ok(Some((rows, false)));
        }
    }
    drop(stream);
    if began.elapsed() >= limits.timeout {
        // An interrupted function may return a wrong result without an error.
        return Ok(None);
    }
    if rows.columns.is_empty() {
        rows.name_columns(connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?.columns());
    }
    sqlx::raw_sql("ROLLBACK").execute(connection).await?;
    Ok(Some((rows, true)))
}

fn datum(row: &MySqlRow, index: usize) -> sqlx::Result<Datum> {
    let value = row.try_get_raw(index)?;
    // The driver takes a zero date for NULL.
    if value.is_null() {
        return Ok(Datum::Null);
    }
    let (kind, bytes) = (value.type_info(), row.try_get_unchecked::<&[u8], _>(index)?);
    let text = String::from_utf8_lossy(bytes);
    let text_encoded = |kind| Datum::TextEncoded(kind, text.to_string());
    Ok(match kind.name() {
        _ if <str as Type<MySql>>::compatible(&kind) => Datum::Text(text.into()),
        name if name.contains("INT") || ["BOOLEAN", "YEAR"].contains(&name) => Datum::parsed(&text, Datum::Int),
        "FLOAT" | "DOUBLE" => Datum::parsed(&text, Datum::Float),
        "DECIMAL" => text_encoded("decimal"),
        "DATE" => text_encoded("date"),
        "DATETIME" | "TIMESTAMP" => text_encoded("datetime"),
        "TIME" => text_encoded("interval"),
        "JSON" => text_encoded("json"),
        "SET" => Datum::Text(text.into()),
        _ => Datum::Bytes(bytes.into()),
    })
}

pub fn classify(error: &dyn DatabaseError) -> (QueryErrorKind, String) {
    let kind = match error.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number) {
        Some(1028 | 1205 | 1969 | 3024) => QueryErrorKind::TimedOut,
        Some(1054) => QueryErrorKind::UnknownColumn,
        Some(1792) => QueryErrorKind::NotAllowed,
        _ => QueryErrorKind::Other,
    };
    (kind, error.message().into())
}
