//! Copies a query's leakproof conditions into the subqueries of its filtered tables, where they can use an index.
//!
//! The query keeps its own conditions, so a copy only has to keep every row that the result needs. A comparison is
//! never true for NULL, so that holds on either side of an outer join. `IS NULL` is the exception.

use sqlparser::ast::{BinaryOperator as Op, Expr, Ident, InTarget};

use super::{
    expressions::{operands, unwrapped},
    leakproof::{are_comparable, has_leakproof_rows, is_stored, operand},
    scope::{FoundColumn, Origin, Scope},
    state::{ConditionSite, Equality, Rewrite},
};
use crate::error::Result;

/// How many joins a lookup by key is followed through. Each one nests the conditions of those before it.
const MAX_JOINS: usize = 4;

/// A leakproof condition on one table.
struct Condition {
    read: usize,
    sql: String,
    /// Whether it gives values or a closed range for a column of the primary key.
    is_by_key: bool,
}

impl<'a> Rewrite<'a> {
    /// Copies a condition to its table if it is leakproof, or notes it if it equates two columns.
    pub fn push_down(&mut self, condition: &Expr, scope: &Scope<'a, '_>, site: &ConditionSite) {
        if let Some(Condition { read, sql, is_by_key }) = self.leakproof(condition, scope, site) {
            let read = self.reads.tables.get_mut(&read).expect("an origin is a read");
            read.conditions.push(sql);
            read.is_by_key |= is_by_key;
            return;
        }
        let side = |expr: &Expr| match unwrapped(expr) {
            Expr::Subquery(query) => self.only_column(query).map(|origin| FoundColumn { relation: None, origin }),
            _ => scope.find(expr),
        };
        let sides = match condition {
            Expr::BinaryOp { left, op: Op::Eq, right } => side(left).zip(side(right)),
            Expr::In { expr, target: InTarget::Subquery(query), negated: false, .. } => {
                side(expr).zip(self.only_column(query).map(|origin| FoundColumn { relation: None, origin }))
            }
            _ => None,
        };
        if let Some((left, right)) = sides {
            self.note_equality(left, right, site);
        }
    }

    /// Notes the equality of a join's `USING (name)`. `right` is the first relation of its right side.
    pub fn note_using(&mut self, name: &[Ident], scope: &Scope<'a, '_>, site: &ConditionSite, right: usize) {
        let mut candidates = scope.candidates(name);
        candidates.retain(|(index, _)| *index < site.visible.end);
        let are_known = scope.relations.iter().all(|relation| relation.fields.is_some());
        if let [(a, Some(first)), (b, Some(second))] = candidates[..]
            && are_known
            && a < right
            && b >= right
        {
            let found = |index, origin| FoundColumn { relation: Some(index), origin };
            self.note_equality(found(a, first), found(b, second), site);
        }
    }

    fn note_equality(&mut self, a: FoundColumn<'a>, b: FoundColumn<'a>, site: &ConditionSite) {
        for (target, source) in [(a, b), (b, a)] {
            if target.is_in(&site.restricted)
                && (source.relation.is_none() || source.is_in(&site.visible))
                && has_leakproof_rows(self.catalogue.dialect, self.table(target.origin.read))
                && are_comparable(target.origin.column, source.origin.column)
            {
                self.equalities.push(Equality { target: target.origin, source: source.origin });
            }
        }
    }

    /// Where one table is looked up by its key, limits the tables that are joined to it to the values of those rows.
    pub fn follow_equalities(&mut self) -> Result<()> {
        for _ in 0..MAX_JOINS {
            let is_by_key = |origin: Origin| self.reads.tables[&origin.read].is_by_key;
            let mut ready = self.equalities.clone();
            ready.retain(|equality| is_by_key(equality.source) && !is_by_key(equality.target));
            for Equality { target, source } in ready {
                let read = &self.reads.tables[&source.read];
                // The source's row filter applies here too, or its hidden rows would decide which rows are read.
                let rows = read.where_clause(&read.conditions, self.catalogue, self.params)?;
                let [column, values] = [target, source].map(|origin| self.tokens.quoted(&origin.column.name));
                let table = self.catalogue.qualified_name(read.index);
                let sql = format!("{column} IN (SELECT {table}.{values} FROM {table}{rows})");
                let read = self.reads.tables.get_mut(&target.read).expect("an origin is a read");
                // Two columns cover a composite key. With no bound, the text could grow by that factor at each join.
                if read.joined_columns < 2 {
                    read.conditions.push(sql);
                    read.joined_columns += 1;
                }
                read.is_by_key = true;
            }
        }
        Ok(())
    }

    fn leakproof(&self, condition: &Expr, scope: &Scope<'a, '_>, site: &ConditionSite) -> Option<Condition> {
        let condition = unwrapped(condition);
        let Expr::BinaryOp { op: op @ (Op::And | Op::Or), .. } = condition else {
            return self.comparison(condition, scope, site);
        };
        let parts = operands(condition, op).into_iter().map(|part| self.leakproof(part, scope, site));
        let parts: Vec<_> = parts.collect::<Option<_>>()?;
        let (read, by_key) = (parts[0].read, parts.iter().filter(|part| part.is_by_key).count());
        let sql: Vec<_> = parts.iter().map(|part| &*part.sql).collect();
        parts.iter().all(|part| part.read == read).then(|| Condition {
            read,
            sql: format!("({})", sql.join(&format!(" {op} "))),
            is_by_key: if *op == Op::Or { by_key == parts.len() } else { by_key > 0 },
        })
    }

    fn comparison(&self, condition: &Expr, scope: &Scope<'a, '_>, site: &ConditionSite) -> Option<Condition> {
        let column = |expr: &Expr| {
            let found = scope.find(expr).filter(|found| found.is_in(&site.restricted))?;
            let is_safe =
                is_stored(found.origin.column) && has_leakproof_rows(scope.dialect, self.table(found.origin.read));
            is_safe.then(|| (found.origin, self.tokens.quoted(&found.origin.column.name)))
        };
        let value = |origin: Origin, expr: &Expr| operand(origin.column, expr, false, self.tokens, self.params);
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        let (origin, sql, is_narrow) = match condition {
            Expr::BinaryOp { left, op: op @ (Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq), right } => {
                let (origin, left, right) = match column(left) {
                    Some((origin, name)) => (origin, name, value(origin, right)?),
                    None => column(right).and_then(|(origin, name)| Some((origin, value(origin, left)?, name)))?,
                };
                (origin, format!("{left} {op} {right}"), *op == Op::Eq)
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } if !list.is_empty() => {
                let (origin, name) = column(expr)?;
                let items = list.iter().map(|it| operand(origin.column, it, list.len() == 1, self.tokens, self.params));
                let items = items.collect::<Option<Vec<_>>>()?.join(", ");
                (origin, format!("{name} {}IN ({items})", not(negated)), !negated)
            }
            // The parser is not shown the word SYMMETRIC.
            Expr::Between { expr, negated, low, high } if !self.tokens.has_word("symmetric") => {
                let (origin, name) = column(expr)?;
                let (low, high) = (value(origin, low)?, value(origin, high)?);
                (origin, format!("{name} {}BETWEEN {low} AND {high}", not(negated)), !negated)
            }
            Expr::IsNull(expr) => {
                let (origin, name) = column(expr).filter(|(origin, _)| !origin.is_nullable)?;
                (origin, format!("{name} IS NULL"), false)
            }
            Expr::IsNotNull(expr) => {
                column(expr).map(|(origin, name)| (origin, format!("{name} IS NOT NULL"), false))?
            }
            _ => return None,
        };
        let is_key = self.table(origin.read).primary_key.contains(&origin.column.name);
        Some(Condition { read: origin.read, sql, is_by_key: is_key && is_narrow })
    }
}
