//! Full-text search on restricted tables. SQLite's and MySQL's MATCH needs the table itself, so the condition moves
//! into the table's subquery. Scores are refused, since they are computed from statistics over all rows.

use sqlparser::{
    ast::{
        BinaryOperator as Op, Expr, Ident, OrderBy, SearchModifier, Select, SelectItem,
        SelectItemQualifiedWildcardKind as Wildcard, ValueWithSpan,
    },
    tokenizer::Token,
};

use super::{
    expressions::{column_name, visit_outer},
    leakproof::{constant, has_leakproof_rows},
    rewrite::idents,
    scope::Scope,
    state::{ConditionSite, Rewrite},
};
use crate::{
    database::Dialect,
    error::Result,
    retriever::{
        catalogue::Table,
        settings::Param,
        syntax::{Quoting, Tokens, position, refuse},
    },
};

/// The definition of one of SQLite's full-text tables.
pub struct FullText {
    /// Whether a search of one column stays in it. Before FTS5, the text that is searched for can name another.
    keeps_to_column: bool,
    indexed_columns: Vec<String>,
    /// The names in the definition, which include those of an external content table and its columns.
    pub names: Vec<String>,
}

impl FullText {
    pub fn of(dialect: Dialect, table: &Table) -> Option<Self> {
        let definition = table.sources.as_deref().filter(|_| dialect == Dialect::Sqlite && table.is_view)?;
        let tokens = Tokens::read(dialect, Quoting::default(), definition).ok()?;
        let using = (0..tokens.len()).find(|index| tokens.bare_word(*index) == "using")?;
        let text = |token: &Token| match token {
            Token::Word(word) => word.value.to_lowercase(),
            Token::SingleQuotedString(text) => text.to_lowercase(),
            _ => String::new(),
        };
        let module = text(tokens.get(using + 1)?);
        if tokens.bare_word(1) != "virtual" || !["fts3", "fts4", "fts5"].contains(&&*module) {
            return None;
        }
        let is_fts5 = module == "fts5";
        let arguments: Vec<_> = (using + 3..tokens.len() - 1).filter_map(|index| tokens.get(index)).collect();
        let indexed = arguments.split(|token| **token == Token::Comma).filter_map(|argument| match argument {
            [] | [_, Token::Eq, ..] => None,
            [_, option] if is_fts5 && text(option) == "unindexed" => None,
            [name, ..] => Some(text(name)),
        });
        let names = arguments.iter().map(|token| text(token)).collect();
        Some(Self { keeps_to_column: is_fts5, indexed_columns: indexed.collect(), names })
    }

    fn indexes_hidden_column(&self, table: &Table) -> bool {
        let is_visible = |name: &String| table.columns.iter().any(|column| column.name.to_lowercase() == *name);
        // An FTS4 table that declares no columns indexes all those of its content table.
        table.is_narrowed && (self.indexed_columns.is_empty() || !self.indexed_columns.iter().all(is_visible))
    }
}

impl<'a> Rewrite<'a> {
    /// Finds the relation of a restricted table that has a column of this name, or that has the name itself, as
    /// SQLite's full-text tables do. Returns its index and its read.
    fn searched(&self, name: &[Ident], scope: &Scope) -> Option<(usize, usize)> {
        let [qualifier @ .., last] = name else { return None };
        let by_column = scope.candidates(name).first().map(|(index, _)| *index);
        let index = by_column.or_else(|| {
            scope.named(qualifier).into_iter().find(|index| {
                scope.relations[*index].read.is_some_and(|read| self.table(read).name.eq_ignore_ascii_case(&last.value))
            })
        })?;
        let read = scope.relations[index].read?;
        // MySQL merges a subquery without a filter into the query, and can then search the table as it is.
        let table = self.table(read);
        (table.filter.is_some() || (table.is_narrowed && scope.dialect == Dialect::Sqlite)).then_some((index, read))
    }

    fn search_text(&self, value: &ValueWithSpan) -> Option<String> {
        let text = constant(&value.value, self.params).filter(|value| matches!(value, Param::Text(_)))?;
        self.tokens.value(&text, false).ok()
    }

    /// Moves a condition into its table's subquery if it is a full-text search that reveals nothing hidden.
    pub fn move_search(&mut self, condition: &Expr, scope: &Scope<'a, '_>, site: &ConditionSite) -> Result<()> {
        let (names, value) = match condition {
            Expr::BinaryOp { left, op: Op::Match, right } => {
                let (Some(name), Expr::Value(value)) = (column_name(left), &**right) else { return Ok(()) };
                if matches!(**left, Expr::Nested(_)) {
                    return Ok(());
                }
                (vec![name.to_vec()], value)
            }
            Expr::MatchAgainst { columns, match_value, .. } => (columns.iter().map(idents).collect(), match_value),
            _ => return Ok(()),
        };
        let (Some((index, read)), Some(text)) = (self.searched(&names[0], scope), self.search_text(value)) else {
            return Ok(());
        };
        if !site.restricted.contains(&index) || scope.relations[index].is_nullable {
            return Ok(());
        }
        let table = self.table(read);
        let column = |name: &Vec<Ident>| {
            let found = scope.find_name(name).filter(|found| found.origin.read == read)?;
            Some(self.tokens.quoted(&found.origin.column.name))
        };
        let columns = names.iter().map(column).collect::<Option<Vec<_>>>().map(|columns| columns.join(", "));
        let (first, last) = (position(names[0][0].span), position(value.span));
        let (sql, written) = if let Expr::MatchAgainst { opt_search_modifier: modifier, .. } = condition {
            let Some(columns) = columns else {
                return refuse(format!(
                    "MATCH names a column that {} lacks; use only the columns of the schema",
                    table.name
                ));
            };
            let end = (last..self.tokens.len()).find(|index| self.tokens.get(*index) == Some(&Token::RParen));
            (mysql_search(table, &columns, &text, modifier)?, first - 2..=end.unwrap_or(last))
        } else {
            let Some(index) = FullText::of(scope.dialect, table) else { return Ok(()) };
            let is_column = !scope.candidates(&names[0]).is_empty();
            if index.indexes_hidden_column(table) && !(is_column && index.keeps_to_column) {
                return refuse(format!(
                    "this search would cover hidden columns of {}; in FTS5 search one visible column, as in \
                     `column MATCH 'word'`, or else use LIKE",
                    table.name
                ));
            }
            let Some(target) = (if is_column { columns } else { Some(self.tokens.quoted(&table.name)) }) else {
                return Ok(());
            };
            (format!("{target} MATCH {text}"), first..=last)
        };
        self.tokens.replace_range(written, "(1 = 1)");
        let read = self.reads.tables.get_mut(&read).expect("a relation's read exists");
        read.searches.push(sql);
        // MySQL returns the best matches first.
        read.is_sorted = scope.dialect == Dialect::MySql;
        Ok(())
    }

    /// Refuses the uses of full-text search that could not be moved, and makes a full-text table's `rowid` available.
    pub fn finish_searches(&mut self, select: &Select, order: &Option<OrderBy>, scope: &Scope<'a, '_>) -> Result<()> {
        let is_full_text = |table: &Table| table.is_restricted() && FullText::of(scope.dialect, table).is_some();
        let full_text: Vec<_> = scope
            .all()
            .filter(|index| scope.relations[*index].read.is_some_and(|it| is_full_text(self.table(it))))
            .collect();
        let is_alias = |name: &Ident| {
            select.projection.iter().any(|item| {
                matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value.eq_ignore_ascii_case(&name.value))
            })
        };
        let mut refused = None;
        let mut check = |expr: &Expr| {
            let (name, is_search) = match expr {
                Expr::MatchAgainst { columns, .. } => (idents(&columns[0]), true),
                Expr::BinaryOp { left, op: Op::Match, .. } => (column_name(left).unwrap_or_default().to_vec(), true),
                _ if full_text.is_empty() => return true,
                _ => (column_name(expr).unwrap_or_default().to_vec(), false),
            };
            let [qualifier @ .., last] = &name[..] else { return true };
            let is_column = !scope.candidates(&name).is_empty() || (qualifier.is_empty() && is_alias(last));
            if self.tokens.is_replaced(position(last.span)) || (is_column && !is_search) {
                return true;
            }
            let ranked = scope.named(qualifier).into_iter().find(|index| full_text.contains(index));
            let ranked = ranked.filter(|_| last.value.eq_ignore_ascii_case("rank"));
            let index = self.searched(&name, scope).map(|(index, _)| index).or(ranked);
            refused = refused.or(index.and_then(|index| scope.relations[index].read));
            true
        };
        visit_outer(select, &mut check);
        visit_outer(order, &mut check);
        if let Some(read) = refused {
            return refuse(format!(
                "{} is restricted, so it can be searched only by a MATCH with a fixed text, joined to the WHERE clause \
                 by AND, outside any outer join; leave out scores, rank, snippets and highlights",
                self.table(read).name
            ));
        }
        for index in full_text {
            // A wildcard would show the added column.
            let shows_all = select.projection.iter().any(|item| match item {
                SelectItem::QualifiedWildcard(Wildcard::ObjectName(name), _) => {
                    scope.named(&idents(name)).contains(&index)
                }
                item => matches!(item, SelectItem::Wildcard(_)),
            });
            if let Some(read) = scope.relations[index].read.and_then(|read| self.reads.tables.get_mut(&read)) {
                read.has_rowid = !shows_all && self.tokens.has_word("rowid") && !self.tokens.has_word("natural");
            }
        }
        Ok(())
    }
}

fn mysql_search(table: &Table, columns: &str, text: &str, modifier: &Option<SearchModifier>) -> Result<String> {
    match modifier {
        _ if !has_leakproof_rows(Dialect::MySql, table) => refuse(format!(
            "a search of {} would compute columns of hidden rows; use LIKE, unless the retriever excludes those \
             columns",
            table.name
        )),
        Some(SearchModifier::InBooleanMode) => Ok(format!("MATCH ({columns}) AGAINST ({text} IN BOOLEAN MODE)")),
        // Other engines ignore the words that half of all rows have, and query expansion takes words from any row.
        None | Some(SearchModifier::InNaturalLanguageMode) if table.engine == "InnoDB" => {
            Ok(format!("MATCH ({columns}) AGAINST ({text})"))
        }
        _ => refuse(format!("this kind of search would depend on hidden rows of {}; use IN BOOLEAN MODE", table.name)),
    }
}
