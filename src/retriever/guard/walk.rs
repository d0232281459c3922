//! Visits every part of a query: refuses what is not allowed, and points each table's name at its visible part.

use std::{collections::HashSet, ops::ControlFlow};

use sqlparser::ast::{
    Expr, GroupByExpr, Ident, InTarget, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind as Wildcard, SetExpr, Statement, TableAlias, TableFactor, Value, Visitor,
};

use sqlparser::tokenizer::{Span, Token};

use super::functions::is_built_in;
use crate::{
    database::Dialect,
    error::{Error, Result},
    retriever::{
        catalogue::{Catalogue, Table},
        execute::{CTE_PREFIX, ReadPermissions},
        settings::Params,
        syntax::{Tokens, position, refuse},
    },
};

/// Each CTE gets a name that no table has. A mistake about its scope is then an error, never a way to a real table,
/// and none can stand in for a table that a row filter reads.
struct Cte {
    name: String,
    renamed: String,
    /// The first token that can refer to it.
    visible_from: usize,
}

pub struct Walk<'a> {
    catalogue: &'a Catalogue,
    functions: &'a [String],
    params: &'a Params,
    tokens: &'a mut Tokens,
    /// The CTEs of each enclosing query.
    ctes: Vec<Vec<Cte>>,
    permissions: ReadPermissions,
    /// The names of table functions' results.
    function_aliases: HashSet<String>,
}

fn parts(name: &ObjectName) -> Result<Vec<&Ident>> {
    name.0
        .iter()
        .map(|part| part.as_ident())
        .collect::<Option<_>>()
        .map_or_else(|| refuse(format!("{name} is not a name")), Ok)
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn only_reads(body: &SetExpr) -> bool {
    let mut bodies = vec![body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, right]),
            SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => {}
            _ => return false,
        }
    }
    true
}

const NOT_READ_ONLY: &str = "only a read-only query may run, without writes or locks in any part; write a plain SELECT";

impl<'a> Walk<'a> {
    pub fn new(catalogue: &'a Catalogue, functions: &'a [String], params: &'a Params, tokens: &'a mut Tokens) -> Self {
        let (ctes, permissions, function_aliases) = Default::default();
        Self { catalogue, functions, params, tokens, ctes, permissions, function_aliases }
    }

    /// Checks the field names that could be calls, and returns what the query may read. PostgreSQL reads `x.f` as the
    /// call `f(x)` when `x` has no such field.
    pub fn finish(self) -> Result<ReadPermissions> {
        let name = |index: usize| match self.tokens.get(index) {
            Some(Token::Word(word)) => Some(self.fold(&word.to_ident(Span::empty()))),
            _ => None,
        };
        // This finds fields of an expression, as in `(x).a.f`. A chain of plain names is a schema, a table and a
        // column.
        let is_in_chain = |dot: usize| {
            let mut dots = (1..=dot).rev().step_by(2).take_while(|dot| self.tokens.get(*dot) == Some(&Token::Period));
            dots.any(|dot| name(dot - 1).is_none())
        };
        for dot in (1..self.tokens.len()).filter(|dot| self.tokens.get(*dot) == Some(&Token::Period)) {
            let Some(field) = name(dot + 1).filter(|_| !self.tokens.is_checked(dot + 1)) else { continue };
            let may_be_scalar =
                name(dot - 1).is_none_or(|name| self.function_aliases.contains(&name)) || is_in_chain(dot);
            if self.catalogue.unary_functions.get(&field).is_some_and(|takes_row| *takes_row || may_be_scalar) {
                self.check_function(&field)?;
            }
        }
        Ok(self.permissions)
    }

    fn fold(&self, ident: &Ident) -> String {
        let keeps_case = self.catalogue.dialect == Dialect::Postgres && ident.quote_style.is_some();
        if keeps_case { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
    }

    fn folded(&self, name: &ObjectName) -> Result<Vec<String>> {
        Ok(parts(name)?.into_iter().map(|part| self.fold(part)).collect())
    }

    fn check_function(&self, name: &str) -> Result<()> {
        let dialect = self.catalogue.dialect;
        let plain = name.strip_prefix("pg_catalog.").filter(|_| dialect == Dialect::Postgres).unwrap_or(name);
        if is_built_in(dialect, plain) || self.functions.iter().any(|allowed| allowed.eq_ignore_ascii_case(plain)) {
            return Ok(());
        }
        refuse(format!("the function {name} is not allowed; do without it, unless the retriever gets it in functions="))
    }

    fn call(&mut self, name: &ObjectName) -> Result<String> {
        let folded = self.folded(name)?.join(".");
        self.tokens.mark_checked(&parts(name)?);
        self.check_function(&folded).map(|()| folded)
    }

    fn table_function(&mut self, name: &ObjectName, alias: &Option<TableAlias>) -> Result<()> {
        let name = self.call(name)?;
        if self.catalogue.dialect == Dialect::Sqlite {
            // SQLite allows call syntax on any table, even one that is named like a function, so only two names are
            // accepted.
            if !["json_each", "json_tree"].contains(&&*name) {
                return refuse(format!("{name}(...) cannot be used as a table; only json_each and json_tree can"));
            }
            self.permissions.allow_table(&name);
        }
        self.function_aliases.insert(name.rsplit('.').next().unwrap_or_default().into());
        self.function_aliases.extend(alias.as_ref().map(|alias| self.fold(&alias.name)));
        Ok(())
    }

    fn find_cte(&self, name: &[&Ident]) -> Option<&Cte> {
        let [name] = name else { return None };
        let (folded, at) = (self.fold(name), position(name.span));
        self.ctes.iter().rev().flatten().find(|cte| cte.name == folded && cte.visible_from <= at)
    }

    fn find_table(&self, name: &[&Ident]) -> Option<usize> {
        let is_postgres = self.catalogue.dialect == Dialect::Postgres;
        let spelled: Vec<_> =
            name.iter().map(|part| if is_postgres { self.fold(part) } else { part.value.clone() }).collect();
        self.catalogue.find(&spelled)
    }

    /// Replaces a table's name with its visible part. `needs_name` adds the name as an alias, and is false if the table
    /// has an alias or cannot have one here.
    fn point_at_visible_part(&mut self, name: &ObjectName, needs_name: bool) -> Result<()> {
        let written = parts(name)?;
        let last = written[written.len() - 1];
        let source = match (self.find_cte(&written), self.find_table(&written)) {
            (Some(cte), _) => cte.renamed.clone(),
            (None, Some(index)) => {
                let source = self.visible_part(index)?;
                let table = &self.catalogue.tables[index];
                if !table.is_restricted() && [&last.value, &self.fold(last)].contains(&&table.name) {
                    return self.tokens.replace(&written, source);
                }
                source
            }
            _ if self.catalogue.dialect == Dialect::MySql && name.to_string().eq_ignore_ascii_case("dual") => {
                return self.tokens.replace(&written, "DUAL".into());
            }
            _ => return refuse(format!("no such table: {name}; use only the tables of the schema")),
        };
        let alias = if needs_name { format!(" AS {}", self.tokens.name(last)) } else { String::new() };
        self.tokens.replace(&written, source + &alias)
    }

    fn visible_part(&mut self, index: usize) -> Result<String> {
        let (table, name) = (&self.catalogue.tables[index], self.catalogue.qualified_name(index));
        let columns = table.columns.iter().map(|column| &*column.name);
        self.permissions.allow_columns(&table.name, columns);
        if let Some(filter) = &table.filter {
            self.permissions.allow_filter(&table.name, filter.words());
        }
        if !table.is_restricted() {
            self.permissions.allow_table(&table.name);
            return Ok(name);
        }
        let columns: Vec<_> = table.columns.iter().map(|column| self.tokens.quoted(&column.name)).collect();
        let Some(filter) = &table.filter else { return Ok(format!("(SELECT {} FROM {name})", columns.join(", "))) };
        // This clause keeps the query planner from trying the query's own conditions on hidden rows first, since an
        // error could quote such a row.
        let fence = match self.catalogue.dialect {
            Dialect::Sqlite => "LIMIT -1 OFFSET 0",
            Dialect::Postgres => "OFFSET 0",
            Dialect::MySql => "LIMIT 18446744073709551615",
        };
        Ok(format!("(SELECT {} FROM {name} WHERE {} {fence})", columns.join(", "), filter.bound(self.params)?))
    }

    /// A subquery has no schema, so `schema.table.column` loses its first part.
    fn drop_schema(&mut self, table: &[&Ident]) -> Result<()> {
        match (self.find_table(table), table) {
            (Some(index), [_, .., last]) if self.catalogue.tables[index].is_restricted() => {
                self.tokens.replace(table, self.tokens.name(last))
            }
            _ => Ok(()),
        }
    }

    /// Adds a restricted table's columns to a GROUP BY on its key, which means the same. PostgreSQL lets a query that
    /// groups by a table's key select its other columns, but the subquery that replaces the table has no key.
    fn widen_grouping(&mut self, select: &Select) {
        let GroupByExpr::Expressions(groups, _) = &select.group_by else { return };
        let columns: Vec<_> = groups.iter().filter_map(|group| grouped_column(select, group)).collect();
        let mentioned: HashSet<_> = self.tokens.words().map(str::to_lowercase).collect();
        let has_wildcard = select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        let factors =
            select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        for factor in factors {
            let TableFactor::Table { name, alias, .. } = factor else { continue };
            let Some(written) = parts(name).ok().filter(|written| self.find_cte(written).is_none()) else { continue };
            let Some(table) = self.find_table(&written).map(|index| &self.catalogue.tables[index]) else { continue };
            let known_as = alias.as_ref().map_or(written[written.len() - 1], |alias| &alias.name);
            let groups_by = |key: &String| {
                columns.iter().find(|(_, column)| match column {
                    [.., qualifier, column] => self.fold(qualifier) == self.fold(known_as) && self.fold(column) == *key,
                    _ => self.fold(&column[0]) == *key,
                })
            };
            let keys: Option<Vec<_>> = table.primary_key.iter().map(groups_by).collect();
            if let (true, Some(&(at, _))) = (table.is_restricted(), keys.and_then(|keys| keys.first().copied())) {
                let wanted = |name: &&str| has_wildcard || mentioned.contains(&name.to_lowercase());
                let qualified = |name| format!("{}.{}, ", self.tokens.name(known_as), self.tokens.quoted(name));
                let more: String = groupable(table).filter(wanted).map(qualified).collect();
                self.tokens.insert_before(at, &more);
            }
        }
    }

    fn check_expr(&mut self, expr: &Expr) -> Result<()> {
        match expr {
            Expr::Function(function) => self.call(&function.name).map(drop),
            Expr::In { target: InTarget::Table { name, args: None }, .. } => self.point_at_visible_part(name, false),
            Expr::In { target: InTarget::Table { name, .. }, .. } => self.table_function(name, &None),
            Expr::CompoundIdentifier(parts) => {
                self.drop_schema(&parts.iter().take(parts.len() - 1).collect::<Vec<_>>())
            }
            Expr::Identifier(name)
                if self.catalogue.dialect == Dialect::Postgres && name.to_string().eq_ignore_ascii_case("user") =>
            {
                self.check_function("user")
            }
            _ => Ok(()),
        }
    }
}

/// Where the group is written, and the column that it names, itself or by its place in the select list.
fn grouped_column<'a>(select: &'a Select, group: &'a Expr) -> Option<(Span, &'a [Ident])> {
    match group {
        Expr::Identifier(column) => Some((column.span, std::slice::from_ref(column))),
        Expr::CompoundIdentifier(column) => Some((column[0].span, column)),
        Expr::Value(value) => {
            let Value::Number(place, _) = &value.value else { return None };
            match select.projection.get(place.parse::<usize>().ok()?.checked_sub(1)?)? {
                SelectItem::UnnamedExpr(Expr::Value(_)) | SelectItem::ExprWithAlias { expr: Expr::Value(_), .. } => {
                    None
                }
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some((value.span, grouped_column(select, expr)?.1))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

fn groupable(table: &Table) -> impl Iterator<Item = &str> {
    table.columns.iter().filter(|column| !["json", "xml", "point"].contains(&&*column.kind)).map(|column| &*column.name)
}

impl Visitor for Walk<'_> {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &Statement) -> ControlFlow<Error> {
        flow(refuse(NOT_READ_ONLY))
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        if !query.locks.is_empty() || !only_reads(&query.body) {
            return flow(refuse(NOT_READ_ONLY));
        }
        let mut ctes = Vec::new();
        for (with, cte) in query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |cte| (with, cte))) {
            let (name, sees_itself) = (&cte.alias.name, with.recursive || self.catalogue.dialect == Dialect::Sqlite);
            let renamed = format!("{CTE_PREFIX}{}", position(name.span));
            flow(self.tokens.replace(&[name], renamed.clone()))?;
            let visible_from = if sees_itself { 0 } else { position(cte.closing_paren_token.0.span) };
            ctes.push(Cte { name: self.fold(name), renamed, visible_from });
        }
        self.ctes.push(ctes);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        self.ctes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if self.catalogue.dialect == Dialect::Postgres {
            self.widen_grouping(select);
        }
        flow(select.projection.iter().try_for_each(|item| match item {
            SelectItem::QualifiedWildcard(Wildcard::ObjectName(name), _) => self.drop_schema(&parts(name)?),
            _ => Ok(()),
        }))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        let (alias, checked) = match factor {
            TableFactor::Table { name, alias, args: Some(_), .. } | TableFactor::Function { name, alias, .. } => {
                (alias, self.table_function(name, alias))
            }
            TableFactor::Table { name, alias, version: None, .. } => {
                (alias, self.point_at_visible_part(name, alias.is_none()))
            }
            TableFactor::UNNEST { alias, .. } => {
                self.function_aliases.extend([alias.as_ref().map_or("unnest".into(), |alias| self.fold(&alias.name))]);
                (alias, Ok(()))
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::NestedJoin { alias, .. }
            | TableFactor::JsonTable { alias, .. } => (alias, Ok(())),
            _ => (&None, refuse("that kind of table is not allowed; select from tables, joins and subqueries")),
        };
        alias
            .iter()
            .filter(|alias| !alias.columns.is_empty())
            .for_each(|alias| self.tokens.mark_checked(&[&alias.name]));
        flow(checked)
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        flow(self.check_expr(expr))
    }
}
