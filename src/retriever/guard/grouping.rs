//! PostgreSQL lets a query that groups by a table's primary key select the table's other columns. The subquery that
//! replaces a restricted table has no key, so those columns are added to the GROUP BY, which means the same.

use std::collections::HashSet;

use sqlparser::{
    ast::{Expr, GroupByExpr, Ident, Select, SelectItem, Value},
    tokenizer::Span,
};

use super::{
    expressions::{column_name, visit_outer},
    functions::is_scalar,
    rewrite::projection,
    scope::{Origin, Scope, fold},
    state::Rewrite,
};
use crate::{error::Result, retriever::catalogue::Column};

/// Whether the column's type has an equality to group by.
fn is_groupable(column: &Column) -> bool {
    let kind = column.kind.trim_end_matches("[]");
    !["json", "jsonpath", "xml", "point", "line", "lseg", "box", "path", "polygon", "circle"].contains(&kind)
}

/// Returns the columns that `groups` name directly, by an alias or by an ordinal, each with where that is written.
fn grouped<'a>(groups: &[Expr], select: &Select, scope: &Scope<'a, '_>) -> Vec<(Span, Origin<'a>)> {
    let (outputs, mut found) = (projection(select, scope).unwrap_or_default(), Vec::new());
    let mut pending: Vec<_> = groups.iter().collect();
    while let Some(group) = pending.pop() {
        let inputs = |expr: &Expr| column_name(expr).map_or(Vec::new(), |name| scope.candidates(name));
        let origins = |expr: &Expr| inputs(expr).into_iter().filter_map(|(_, origin)| origin).collect::<Vec<_>>();
        let (span, origins) = match group {
            Expr::Nested(inner) => {
                pending.push(inner);
                continue;
            }
            Expr::Tuple(items) => {
                pending.extend(items);
                continue;
            }
            // An input column comes before an output column of the same name.
            Expr::Identifier(name) if inputs(group).is_empty() => {
                let aliased = select.projection.iter().find_map(|item| match item {
                    SelectItem::ExprWithAlias { expr, alias } => {
                        (fold(scope.dialect, alias) == fold(scope.dialect, name)).then_some(expr)
                    }
                    _ => None,
                });
                (name.span, aliased.map_or(Vec::new(), origins))
            }
            Expr::Identifier(name) => (name.span, origins(group)),
            Expr::CompoundIdentifier(name) => (name[0].span, origins(group)),
            Expr::Value(value) => {
                let Value::Number(ordinal, _) = &value.value else { continue };
                let index = ordinal.parse::<usize>().unwrap_or(0).wrapping_sub(1);
                let items = select.projection.iter().map_while(|item| match item {
                    SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
                    _ => None,
                });
                // After a wildcard, only the expanded list says which column an ordinal means.
                let expanded = || outputs.get(index).and_then(|field| field.origin).into_iter().collect();
                (value.span, items.skip(index).map(origins).next().unwrap_or_else(expanded))
            }
            _ => continue,
        };
        found.extend(origins.into_iter().map(|origin| (span, origin)));
    }
    found
}

/// Returns the expressions in a ROLLUP, a CUBE or GROUPING SETS, at any depth.
fn set_members(group: &Expr) -> Vec<&Expr> {
    let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = group else { return Vec::new() };
    sets.iter().flatten().flat_map(|member| set_members(member).into_iter().chain([member])).collect()
}

/// Whether one of `groups` is the ordinal or the alias of the select list's item at `index`.
fn is_named_by(groups: &[&Expr], index: usize, item: &SelectItem, scope: &Scope) -> bool {
    groups.iter().any(|group| match (group, item) {
        (Expr::Identifier(name), SelectItem::ExprWithAlias { alias, .. }) => {
            fold(scope.dialect, alias) == fold(scope.dialect, name)
        }
        _ => group.to_string() == (index + 1).to_string(),
    })
}

impl<'a> Rewrite<'a> {
    pub fn widen_grouping(&mut self, select: &Select, scope: &Scope<'a, '_>) -> Result<()> {
        let GroupByExpr::Expressions(groups, _) = &select.group_by else { return Ok(()) };
        if groups.is_empty() {
            return Ok(());
        }
        let columns = grouped(groups, select, scope);
        let mentioned: HashSet<_> = self.tokens.words().map(str::to_lowercase).collect();
        let has_wildcard = select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        // A column of ROLLUP, CUBE or GROUPING SETS must stay out of some groups.
        let members: Vec<_> = groups.iter().flat_map(set_members).cloned().collect();
        let in_sets = grouped(&members, select, scope);
        let in_sets: Vec<_> = in_sets.iter().map(|(_, origin)| (origin.read, &origin.column.name)).collect();
        for relation in &scope.relations {
            let (Some(read), Some(known_as)) = (relation.read, &relation.name) else { continue };
            let table = self.table(read);
            let grouped_key = |key: &String| columns.iter().find(|(_, it)| it.read == read && it.column.name == *key);
            let grouped_keys: Option<Vec<_>> = table.primary_key.iter().map(grouped_key).collect();
            let (Some([(at, _), ..]), true) = (grouped_keys.as_deref(), table.is_restricted()) else { continue };
            for (field, column) in relation.fields.iter().flatten().zip(&table.columns) {
                let is_used = has_wildcard || mentioned.contains(&field.name.to_lowercase());
                if is_used && is_groupable(column) && !in_sets.contains(&(read, &column.name)) {
                    let more = format!("{}.{}, ", self.tokens.name(known_as), self.tokens.quoted(&field.name));
                    self.tokens.insert_before(*at, &more);
                }
            }
            self.aggregate_ungroupable(select, &groups.iter().chain(&members).collect::<Vec<_>>(), scope, read)?;
        }
        Ok(())
    }

    /// Selects each column that cannot be grouped by as the first value of its group, where all are the same. An
    /// expression that is itself among the `groups` needs no such help.
    fn aggregate_ungroupable(
        &mut self,
        select: &Select,
        groups: &[&Expr],
        scope: &Scope<'a, '_>,
        read: usize,
    ) -> Result<()> {
        let items = select.projection.iter().enumerate();
        for (_, item) in items.filter(|(index, item)| !is_named_by(groups, *index, item, scope)) {
            let mut names: Vec<Vec<Ident>> = Vec::new();
            visit_outer(item, |expr| {
                let column =
                    scope.find(expr).filter(|found| found.origin.read == read).map(|found| found.origin.column);
                if column.is_some_and(|column| !is_groupable(column) && !column.kind.ends_with("[]")) {
                    names.extend(column_name(expr).map(<[_]>::to_vec));
                    return false;
                }
                match expr {
                    _ if groups.contains(&expr) => false,
                    Expr::Function(call) => call.over.is_some() || is_scalar(scope.dialect, &call.name),
                    _ => !matches!(expr, Expr::CompoundFieldAccess { .. }),
                }
            });
            for name in names {
                let parts: Vec<_> =
                    name[name.len().saturating_sub(2)..].iter().map(|it| self.tokens.name(it)).collect();
                // The subquery gives the value the column's name. It also makes the aggregate belong to this SELECT.
                let first = format!("(SELECT (array_agg({}))[1] AS {})", parts.join("."), parts[parts.len() - 1]);
                self.tokens.replace(&name.iter().collect::<Vec<_>>(), first)?;
            }
        }
        Ok(())
    }
}
