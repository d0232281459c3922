//! The comparisons that cannot fail, whatever a row holds, and so tell nothing of the rows that they are tried on.
//!
//! Both sides must be stored columns or values, of types that compare without a cast that could fail. A value that
//! does not fit its column's type is refused by the database before it reads any row.

use sqlparser::ast::{CastKind, DataType, Expr, UnaryOperator, Value};

use super::expressions::unwrapped;
use crate::database::Dialect;
use crate::retriever::{
    catalogue::{Column, Table},
    settings::{Param, Params},
    syntax::Tokens,
};

#[derive(Clone, Copy, PartialEq)]
enum Family {
    /// SQLite compares any two values.
    Any,
    Integer,
    Fraction,
    Text,
    Time,
    Bool,
    Bytes,
    /// A type whose values are written as strings.
    Other,
}

fn family(column: &Column) -> Option<Family> {
    Some(match &*column.stored_type {
        "any" => Family::Any,
        "int2" | "int4" | "int8" | "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Family::Integer,
        "numeric" | "decimal" | "float4" | "float8" | "float" | "double" => Family::Fraction,
        "text" | "varchar" | "bpchar" | "citext" | "char" | "tinytext" | "mediumtext" | "longtext" => Family::Text,
        "date" | "time" | "timestamp" | "timestamptz" | "datetime" => Family::Time,
        "bool" => Family::Bool,
        "bytea" | "binary" | "varbinary" => Family::Bytes,
        "uuid" | "inet" | "anyenum" => Family::Other,
        _ => return None,
    })
}

/// Whether reading the column cannot fail.
pub fn is_stored(column: &Column) -> bool {
    !column.stored_type.is_empty()
}

/// Whether finding a row of the table cannot fail. MySQL computes a row's generated columns as soon as it finds it.
pub fn has_leakproof_rows(dialect: Dialect, table: &Table) -> bool {
    dialect != Dialect::MySql || table.columns.iter().all(is_stored)
}

/// Whether two columns compare without failing, and alike in either order.
pub fn are_comparable(a: &Column, b: &Column) -> bool {
    let mixes_types = matches!(family(a), Some(Family::Integer | Family::Text));
    family(a).is_some()
        && family(a) == family(b)
        && a.collation == b.collation
        && (mixes_types || a.stored_type == b.stored_type)
}

/// Returns the value of a literal or a bound parameter.
pub fn constant(value: &Value, params: &Params) -> Option<Param> {
    Some(match value {
        Value::Number(number, false) => Param::Number(number.clone()),
        Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) | Value::EscapedStringLiteral(text) => {
            Param::Text(text.clone())
        }
        Value::Boolean(value) => Param::Bool(*value),
        Value::Null => Param::Null,
        Value::Placeholder(name) => params.get(name.strip_prefix(':')?)?.clone(),
        _ => return None,
    })
}

fn fits(family: Family, value: &Param) -> bool {
    match value {
        Param::Null | Param::Text(_) => true,
        Param::Number(_) => matches!(family, Family::Any | Family::Integer | Family::Fraction),
        Param::Bool(_) => matches!(family, Family::Any | Family::Integer | Family::Bool),
        Param::Bytes(_) => matches!(family, Family::Any | Family::Bytes),
        Param::List(items) => items.iter().all(|item| fits(family, item)),
    }
}

/// Writes `expr` as SQL if it is a value that `column` can be compared with. `is_whole_list` says that it is all that
/// stands in the parentheses of an IN, where a parameter may be a list.
pub fn operand(column: &Column, expr: &Expr, is_whole_list: bool, tokens: &Tokens, params: &Params) -> Option<String> {
    let family = family(column)?;
    let write = |value: Param| tokens.value(&value, is_whole_list).ok().filter(|_| fits(family, &value));
    let typed = |kind: &DataType, value: &Value| {
        let is_fitting = match kind {
            DataType::Date | DataType::Timestamp(..) | DataType::Datetime(_) => family == Family::Time,
            _ => *kind == DataType::Uuid && column.stored_type == "uuid",
        };
        write(constant(value, params).filter(|value| is_fitting && matches!(value, Param::Text(_)))?)
    };
    match unwrapped(expr) {
        Expr::Value(value) => {
            write(constant(&value.value, params).filter(|value| is_whole_list || !matches!(value, Param::List(_)))?)
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
            Expr::Value(value) if matches!(value.value, Value::Number(_, false)) => {
                write(Param::Number(format!("-{}", value.value)))
            }
            _ => None,
        },
        Expr::TypedString(string) => {
            Some(format!("{} {}", string.data_type, typed(&string.data_type, &string.value.value)?))
        }
        Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
            let Expr::Value(value) = &**expr else { return None };
            // Only PostgreSQL is known to convert a string before it reads any row.
            let text = typed(data_type, &value.value).filter(|_| tokens.dialect == Dialect::Postgres)?;
            Some(format!("CAST({text} AS {data_type})"))
        }
        _ => None,
    }
}
