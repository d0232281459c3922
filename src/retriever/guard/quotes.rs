//! SQLite reads `"France"` as a column if there is one, and otherwise as a string. An invented column would so never
//! be an error. Double quotes keep that second reading only where a value is to be expected.

use sqlparser::ast::{
    BinaryOperator as Op, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, InTarget, Query,
};

use crate::{
    database::Dialect,
    retriever::syntax::{Tokens, visit_expressions},
};

fn double_quoted(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(ident) if ident.quote_style == Some('"') => Some(ident),
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => double_quoted(inner),
        _ => None,
    }
}

fn is_no_name(expr: &&Expr) -> bool {
    double_quoted(expr).is_some_and(|ident| {
        !ident.value.starts_with(char::is_alphabetic)
            || ident.value.contains([',', ':', '%'])
            || ident.value.ends_with(' ')
    })
}

fn values_in(expr: &Expr) -> Vec<&Expr> {
    let is_column = |expr: &Expr| match expr {
        Expr::Identifier(ident) => ident.quote_style.is_none(),
        Expr::CompoundIdentifier(parts) => parts.iter().all(|part| part.quote_style.is_none()),
        _ => false,
    };
    match expr {
        Expr::BinaryOp { left, op: Op::StringConcat, right } => {
            [&**left, right].into_iter().filter(is_no_name).collect()
        }
        Expr::BinaryOp { op: Op::And | Op::Or | Op::Plus | Op::Minus | Op::Multiply | Op::Divide, .. } => Vec::new(),
        Expr::BinaryOp { left, right, .. } if is_column(right) => vec![left],
        Expr::BinaryOp { right: value, .. }
        | Expr::Like { pattern: value, .. }
        | Expr::RLike { pattern: value, .. } => vec![value],
        Expr::Between { low, high, .. } => vec![low, high],
        Expr::In { target: InTarget::List(list), .. } => list.iter().collect(),
        Expr::Case { operand, conditions, else_result, .. } => {
            let cases = conditions.iter().filter(|_| operand.is_some()).map(|case| &case.condition);
            conditions.iter().map(|case| &case.result).chain(cases).chain(else_result.as_deref()).collect()
        }
        Expr::Function(function) => {
            let FunctionArguments::List(list) = &function.args else { return Vec::new() };
            let arguments = list.args.iter().filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
                _ => None,
            });
            // These take a format first, and then columns.
            let name = function.name.to_string().to_lowercase();
            let takes_columns = ["strftime", "printf", "format"].contains(&&*name);
            let is_value = |(index, argument): &(usize, &Expr)| {
                (*index > 0 && !takes_columns)
                    || is_no_name(argument)
                    || double_quoted(argument).is_some_and(|it| it.value == "now")
            };
            arguments.enumerate().filter(is_value).map(|(_, argument)| argument).collect()
        }
        _ => Vec::new(),
    }
}

pub fn keep_strings(query: &Query, tokens: &mut Tokens) {
    visit_expressions(query, |expr| {
        for ident in values_in(expr).into_iter().filter_map(double_quoted) {
            // An identifier that cannot be replaced stays a name, which at worst causes an error.
            drop(tokens.replace(&[ident], Dialect::Sqlite.identifier(&ident.value)));
        }
    });
}
