//! Visits every part of a query: refuses what is not allowed, and finds the table or CTE that each name means.

use std::{collections::HashSet, ops::ControlFlow};

use sqlparser::{
    ast::{
        Expr, Ident, InTarget, ObjectName, Query, Select, SelectItem, SelectItemQualifiedWildcardKind as Wildcard,
        SetExpr, Statement, TableAlias, TableFactor, TableInheritance, TableSample, TableSampleKind,
        TableSampleMethod as Method, Visitor,
    },
    tokenizer::{Span, Token},
};

use super::{
    functions::{is_built_in, is_from_extension},
    leakproof::constant,
    reads::{Read, Reads},
    scope::fold,
    search::FullText,
};
use crate::{
    database::Dialect,
    error::{Error, Result},
    retriever::{
        catalogue::Catalogue,
        execute::{CTE_PREFIX, ReadPermissions},
        settings::{Param, Params},
        syntax::{Tokens, position, refuse},
    },
};

/// Each CTE gets a name that no table has. A mistake about its scope is then an error, never a way to a real table,
/// and none can stand in for a table that a row filter reads.
struct Cte {
    name: String,
    /// The position of the name in its definition.
    position: usize,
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
    reads: Reads,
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
        let (ctes, permissions, reads, function_aliases) = Default::default();
        Self { catalogue, functions, params, tokens, ctes, permissions, reads, function_aliases }
    }

    /// Checks the field names that could be calls, and returns what the query may read and where it does. PostgreSQL
    /// reads `x.f` as the call `f(x)` when `x` has no such field.
    pub fn finish(self) -> Result<(ReadPermissions, Reads)> {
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
        Ok((self.permissions, self.reads))
    }

    fn fold(&self, ident: &Ident) -> String {
        fold(self.catalogue.dialect, ident)
    }

    fn folded(&self, name: &ObjectName) -> Result<Vec<String>> {
        Ok(parts(name)?.into_iter().map(|part| self.fold(part)).collect())
    }

    fn check_function(&self, name: &str) -> Result<()> {
        let dialect = self.catalogue.dialect;
        let plain = name.strip_prefix("pg_catalog.").filter(|_| dialect == Dialect::Postgres).unwrap_or(name);
        let is_listed = self.functions.iter().any(|allowed| allowed.eq_ignore_ascii_case(plain));
        if is_built_in(dialect, plain) || is_from_extension(self.catalogue, name) || is_listed {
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
        let written = parts(name)?;
        let table = self.find_table(&written).map(|index| &self.catalogue.tables[index]);
        // `docs('word')` is SQLite's short form of a full-text search.
        if let Some(table) = table.filter(|table| FullText::of(self.catalogue.dialect, table).is_some()) {
            if table.is_restricted() {
                return refuse(format!(
                    "{name} is restricted, so it takes no arguments; write WHERE {name} MATCH 'word'"
                ));
            }
            return self.read_table(name, false);
        }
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

    /// Notes what a table's name means, and writes it out in full unless a subquery is to replace it. `needs_name` adds
    /// the name as an alias, and is false if the table has an alias or cannot have one here.
    fn read_table(&mut self, name: &ObjectName, needs_name: bool) -> Result<()> {
        let written = parts(name)?;
        let (at, last) = (position(written[0].span), written[written.len() - 1]);
        let alias = if needs_name { format!(" AS {}", self.tokens.name(last)) } else { String::new() };
        if let Some(cte) = self.find_cte(&written).map(|cte| cte.position) {
            self.reads.ctes.insert(at, cte);
            return self.tokens.replace(&written, format!("{CTE_PREFIX}{cte}{alias}"));
        }
        let Some(index) = self.find_table(&written) else {
            if self.catalogue.dialect == Dialect::MySql && name.to_string().eq_ignore_ascii_case("dual") {
                return self.tokens.replace(&written, "DUAL".into());
            }
            return refuse(format!("no such table: {name}; use only the tables of the schema"));
        };
        self.permit(index);
        let table = &self.catalogue.tables[index];
        if !table.is_restricted() {
            let keeps_name = [&last.value, &self.fold(last)].contains(&&table.name);
            self.tokens
                .replace(&written, self.catalogue.qualified_name(index) + if keeps_name { "" } else { &alias })?;
        }
        self.tokens.mark_checked(&written);
        let written_name = written.into_iter().cloned().collect();
        self.reads.tables.insert(at, Read { index, written_name, alias, ..Read::default() });
        Ok(())
    }

    fn permit(&mut self, index: usize) {
        let table = &self.catalogue.tables[index];
        self.permissions.allow_columns(&table.name, table.columns.iter().map(|column| &*column.name));
        if let Some(filter) = &table.filter {
            self.permissions.allow_filter(&table.name, filter.words());
        }
        if let Some(full_text) = FullText::of(self.catalogue.dialect, table) {
            self.permissions.allow_full_text(&table.name, full_text.names.iter().map(String::as_str));
        }
        if !table.is_restricted() {
            self.permissions.allow_table(&table.name);
        }
    }

    /// Checks `ONLY`, `*` and `TABLESAMPLE`, and moves them into a restricted table's subquery.
    fn table_options(
        &mut self,
        name: &ObjectName,
        inheritance: &Option<TableInheritance>,
        sample: &Option<TableSampleKind>,
    ) -> Result<()> {
        let written = parts(name)?;
        let (first, last) = (position(written[0].span), position(written[written.len() - 1].span));
        let read = self.reads.tables.get_mut(&first).filter(|read| read.table(self.catalogue).is_restricted());
        let sample =
            sample.as_ref().map(|(TableSampleKind::BeforeTableAlias(it) | TableSampleKind::AfterTableAlias(it))| it);
        let clause =
            sample.and_then(|_| (last..self.tokens.len()).find(|it| self.tokens.bare_word(*it) == "tablesample"));
        let clause = clause.map(|start| {
            let end = self.tokens.closing_parenthesis(start + 2);
            let is_repeatable = self.tokens.bare_word(end + 1) == "repeatable";
            let words = [(start + 1, "bernoulli"), (start + 1, "system"), (end + 1, "repeatable")];
            words.into_iter().for_each(|(index, word)| self.tokens.mark_keyword(index, word));
            start..=if is_repeatable { self.tokens.closing_parenthesis(end + 2) } else { end }
        });
        let Some(read) = read else { return Ok(()) };
        match inheritance {
            Some(TableInheritance::Only { parenthesized }) => {
                read.is_only = true;
                self.tokens.replace_range(first - 1 - usize::from(*parenthesized)..=first - 1, "");
                if *parenthesized {
                    self.tokens.replace_range(last + 1..=last + 1, "");
                }
            }
            Some(TableInheritance::IncludeDescendants) => self.tokens.replace_range(last + 1..=last + 1, ""),
            None => {}
        }
        if let Some((sample, clause)) = sample.zip(clause) {
            let Some(sql) = write_sample(sample, self.tokens, self.params) else {
                return refuse(format!(
                    "{name} is restricted, so its sample must be BERNOULLI or SYSTEM with a plain number"
                ));
            };
            read.sample = sql;
            self.tokens.replace_range(clause, "");
        }
        Ok(())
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

    fn check_expr(&mut self, expr: &Expr) -> Result<()> {
        match expr {
            Expr::Function(function) => self.call(&function.name).map(drop),
            Expr::In { target: InTarget::Table { name, args: None }, .. } => self.read_table(name, false),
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

/// Writes a `TABLESAMPLE` clause that takes a percentage of the rows. A number of rows would count the hidden ones.
fn write_sample(sample: &TableSample, tokens: &Tokens, params: &Params) -> Option<String> {
    let number =
        |value| tokens.value(&constant(value, params).filter(|it| matches!(it, Param::Number(_)))?, false).ok();
    let method = sample.name.as_ref().filter(|name| matches!(name, Method::Bernoulli | Method::System))?;
    let Expr::Value(percentage) = &sample.quantity.as_ref().filter(|it| it.unit.is_none())?.value else { return None };
    let seed = sample
        .seed
        .as_ref()
        .map_or(Some(String::new()), |seed| Some(format!(" REPEATABLE {}", number(&seed.value.value)?)))?;
    Some(format!(" TABLESAMPLE {method} {}{seed}", number(&percentage.value)?))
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
            flow(self.tokens.replace(&[name], format!("{CTE_PREFIX}{}", position(name.span))))?;
            let visible_from = if sees_itself { 0 } else { position(cte.closing_paren_token.0.span) };
            ctes.push(Cte { name: self.fold(name), position: position(name.span), visible_from });
        }
        self.ctes.push(ctes);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        self.ctes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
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
            TableFactor::Table { name, alias, version: None, inheritance, sample, .. } => {
                let read = self.read_table(name, alias.is_none());
                (alias, read.and_then(|()| self.table_options(name, inheritance, sample)))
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
