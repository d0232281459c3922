//! The tables, columns and conditions on text that a query names. Scopes are ignored, so this serves only for advice
//! to the model, and never for the guard.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator as Op, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Query, Select, SelectItem,
    TableFactor, Value, Visitor,
};

use super::{
    catalogue::Catalogue,
    syntax::{Tokens, visit},
};
use crate::error::Error;

pub struct References<'a> {
    catalogue: &'a Catalogue,
    /// Each visible table, with the name by which the query knows it.
    pub tables: Vec<(usize, String)>,
    pub unknown_tables: Vec<String>,
    pub columns: Vec<ColumnName>,
    pub conditions: Vec<TextCondition>,
    /// The names that the query itself gives to results and to columns, in lowercase.
    own_names: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct ColumnName {
    pub qualifier: Option<String>,
    pub name: String,
}

/// A comparison of a column with a string. A negated one is kept in its plain form.
#[derive(PartialEq)]
pub struct TextCondition {
    pub column: ColumnName,
    /// `lower` or `upper`, if the column is passed through it.
    pub function: Option<String>,
    pub operator: &'static str,
    pub text: String,
}

fn column_name(expr: &Expr) -> Option<ColumnName> {
    let (qualifier, name) = match expr {
        Expr::Identifier(name) => (None, name),
        Expr::CompoundIdentifier(parts) => (parts.iter().nth_back(1), parts.last()?),
        _ => return None,
    };
    Some(ColumnName { qualifier: qualifier.map(|part| part.value.clone()), name: name.value.clone() })
}

/// Splits `lower(x)` or `upper(x)` into the function and `x`.
fn without_case_function(expr: &Expr) -> (Option<String>, &Expr) {
    if let Expr::Function(function) = expr
        && let name @ ("lower" | "upper") = &*function.name.to_string().to_lowercase()
        && let FunctionArguments::List(list) = &function.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..]
    {
        return (Some(name.into()), argument);
    }
    (None, expr)
}

impl<'a> References<'a> {
    /// A query that does not parse names nothing.
    pub fn of(catalogue: &'a Catalogue, sql: &str) -> Self {
        let (tables, unknown_tables, columns, conditions, own_names) = Default::default();
        let mut found = Self { catalogue, tables, unknown_tables, columns, conditions, own_names };
        if let Ok(statement) = Tokens::read(catalogue.dialect, catalogue.quoting, sql).and_then(|it| it.statement()) {
            let _ = visit(&statement, &mut found);
        }
        found
    }

    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.tables.iter().map(|(index, _)| *index)
    }

    pub fn is_own_name(&self, name: &str) -> bool {
        self.own_names.contains(&name.to_lowercase())
    }

    /// The query's tables that have this column and fit its qualifier, each with the column's true name.
    pub fn resolve(&self, column: &ColumnName) -> Vec<(usize, &'a str)> {
        let fits = |known_as: &str| column.qualifier.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(known_as));
        let tables = self.tables.iter().filter(|(_, known_as)| fits(known_as));
        let with_column = |&(index, _): &(usize, String)| {
            let table = &self.catalogue.tables[index];
            Some((index, &*table.columns[table.column(&column.name)?].name))
        };
        tables.filter_map(with_column).collect()
    }

    fn string(&self, expr: &Expr) -> Option<String> {
        match expr {
            Expr::Value(value) => match &value.value {
                Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) => Some(text.clone()),
                _ => None,
            },
            // SQLite reads double quotes as a string where no column has that name.
            Expr::Identifier(name) if name.quote_style == Some('"') => {
                let is_column = self.catalogue.tables.iter().any(|table| table.column(&name.value).is_some());
                (!is_column && !self.is_own_name(&name.value)).then(|| name.value.clone())
            }
            _ => None,
        }
    }

    fn add_condition(&mut self, column: &Expr, operator: &'static str, value: &Expr) {
        let (function, column) = without_case_function(column);
        if let Some((column, text)) = column_name(column).zip(self.string(value)) {
            let condition = TextCondition { column, function, operator, text };
            if !self.conditions.contains(&condition) {
                self.conditions.push(condition);
            }
        }
    }
}

impl Visitor for References<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let aliases = query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| &cte.alias);
        let names = aliases.flat_map(|alias| alias.columns.iter().map(|column| &column.name).chain([&alias.name]));
        self.own_names.extend(names.map(|name| name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && column_name(expr).is_none_or(|column| !column.name.eq_ignore_ascii_case(&alias.value))
            {
                self.own_names.push(alias.value.to_lowercase());
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                let parts: Vec<_> = name.0.iter().filter_map(|part| Some(&*part.as_ident()?.value)).collect();
                let last = parts.last().copied().unwrap_or_default();
                let known_as = alias.as_ref().map_or(last, |alias| &alias.name.value);
                match self.catalogue.find(&parts) {
                    _ if self.is_own_name(last) => self.own_names.push(known_as.to_lowercase()),
                    Some(index) => self.tables.push((index, known_as.into())),
                    None => self.unknown_tables.push(last.into()),
                }
            }
            TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => {
                self.own_names.extend(alias.iter().map(|alias| alias.name.value.to_lowercase()));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.columns.extend(column_name(expr).filter(|column| !self.columns.contains(column)));
        match expr {
            Expr::BinaryOp { left, op: Op::Eq | Op::NotEq, right } => {
                self.add_condition(left, "=", right);
                self.add_condition(right, "=", left);
            }
            Expr::Like { expr, pattern, escape_char: None, .. } => self.add_condition(expr, "LIKE", pattern),
            Expr::ILike { expr, pattern, escape_char: None, .. } => self.add_condition(expr, "ILIKE", pattern),
            Expr::In { expr, target: InTarget::List(items), .. } => {
                items.iter().for_each(|item| self.add_condition(expr, "=", item));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
