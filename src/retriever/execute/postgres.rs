//! Runs a query on PostgreSQL as plain text, which needs no prepared statement for a pooler to mix up, and in which
//! every type has a text form.

use std::{iter::Peekable, str::Chars};

use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, PgConnection, Row, ValueRef,
    error::DatabaseError,
    postgres::{PgDatabaseError, PgRow},
};

use super::rows::{Datum, QueryErrorKind, QueryLimits, Rows};

/// The OIDs of a type and of its array, and how to read it. Any other type is text.
const TYPES: &[(u32, u32, &str)] = &[
    (16, 1000, "bool"),
    (17, 1001, "bytes"),
    (20, 1016, "int"),
    (21, 1005, "int"),
    (23, 1007, "int"),
    (26, 1028, "int"),
    (700, 1021, "float"),
    (701, 1022, "float"),
    (19, 1003, "text"),
    (25, 1009, "text"),
    (1042, 1014, "text"),
    (1043, 1015, "text"),
    (1700, 1231, "decimal"),
    (1082, 1182, "date"),
    (1083, 1183, "time"),
    (1266, 1270, "time"),
    (1114, 1115, "datetime"),
    (1184, 1185, "datetime"),
    (1186, 1187, "interval"),
    (2950, 2951, "uuid"),
    (114, 199, "json"),
    (3802, 3807, "json"),
];

pub async fn run(
    connection: &mut PgConnection,
    sql: &str,
    limits: QueryLimits,
    zone: &str,
) -> sqlx::Result<(Rows, bool)> {
    // The cursor stops the server after the rows that are wanted. It is planned as the plain query would be.
    let request = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL cursor_tuple_fraction = 1; SET LOCAL jit = off; \
         SET LOCAL bytea_output = hex; SET LOCAL intervalstyle = postgres; SET LOCAL timezone = {zone}; \
         DECLARE perdure_rows NO SCROLL CURSOR FOR {sql}; FETCH {} FROM perdure_rows",
        limits.timeout.as_millis().min(i32::MAX as u128),
        limits.max_rows.saturating_add(1).min(i32::MAX as usize)
    );
    let mut rows = Rows::default();
    let mut stream = sqlx::raw_sql(AssertSqlSafe(request)).fetch(&mut *connection);
    while let Some(row) = stream.try_next().await? {
        if !rows.take(&row, limits, |index| datum(&row, index))? && rows.bytes > limits.max_bytes {
            return Ok((rows, false));
        }
    }
    drop(stream);
    if rows.columns.is_empty() {
        // The driver names the columns only with a row, and this gives one without running the query.
        let empty_row =
            format!("SELECT q.* FROM (SELECT) AS one LEFT JOIN (SELECT * FROM ({sql}) AS q LIMIT 0) AS q ON false");
        rows.name_columns(sqlx::raw_sql(AssertSqlSafe(empty_row)).fetch_one(&mut *connection).await?.columns());
    }
    sqlx::raw_sql("ROLLBACK").execute(connection).await?;
    Ok((rows, true))
}

fn datum(row: &PgRow, index: usize) -> sqlx::Result<Datum> {
    let value = row.try_get_raw(index)?;
    if value.is_null() {
        return Ok(Datum::Null);
    }
    let (oid, text) = (value.type_info().oid().map_or(0, |oid| oid.0), value.as_str().map_err(sqlx::Error::Decode)?);
    Ok(match TYPES.iter().find(|(plain, array, _)| oid == *plain || oid == *array) {
        Some((plain, _, kind)) if oid == *plain => scalar(kind, text),
        // Bounds other than the usual come first, as in `[0:1]={1,2}`.
        Some((.., kind)) => array(kind, &mut text[text.find('{').unwrap_or(0)..].chars().peekable()),
        None => Datum::Text(text.into()),
    })
}

fn scalar(kind: &'static str, text: &str) -> Datum {
    match kind {
        "bool" => Datum::Bool(text == "t"),
        "int" => Datum::parsed(text, Datum::Int),
        "float" => Datum::parsed(text, Datum::Float),
        "bytes" => hex::decode(text.trim_start_matches("\\x")).map_or_else(|_| Datum::Text(text.into()), Datum::Bytes),
        "text" => Datum::Text(text.into()),
        _ => Datum::TextEncoded(kind, text.into()),
    }
}

/// Parses an array's text form. The server allows six dimensions, which bounds the recursion.
fn array(kind: &'static str, text: &mut Peekable<Chars>) -> Datum {
    let mut items = Vec::new();
    text.next();
    while let Some(&next) = text.peek() {
        match next {
            '}' | ',' => {
                if text.next() == Some('}') {
                    break;
                }
            }
            '{' => items.push(array(kind, text)),
            '"' => {
                text.next();
                let mut item = String::new();
                while let Some(character) = text.next().filter(|character| *character != '"') {
                    item.extend(if character == '\\' { text.next() } else { Some(character) });
                }
                items.push(scalar(kind, &item));
            }
            _ => {
                let item: String = std::iter::from_fn(|| text.next_if(|next| !matches!(next, ',' | '}'))).collect();
                items.push(if item == "NULL" { Datum::Null } else { scalar(kind, &item) });
            }
        }
    }
    Datum::Array(items)
}

pub fn classify(error: &dyn DatabaseError) -> (QueryErrorKind, String) {
    let hint = error.try_downcast_ref::<PgDatabaseError>().and_then(PgDatabaseError::hint);
    let kind = match error.code().as_deref() {
        Some("57014") => QueryErrorKind::TimedOut,
        Some("42703" | "42P01") => QueryErrorKind::UnknownColumn,
        Some("25006") => QueryErrorKind::NotAllowed,
        _ => QueryErrorKind::Other,
    };
    (kind, format!("{}{}", error.message(), hint.map_or(String::new(), |hint| format!(" ({hint})"))))
}
