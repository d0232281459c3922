//! Goes through each SELECT with its scope, and makes up for what a restricted table loses by becoming a subquery: its
//! indexes, its full-text search and its primary key.
//!
//! The hiding of rows does not depend on this. A mistake about a name can give a wrong result, but what goes into a
//! subquery is always a condition that the guard wrote itself.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator as Join, ObjectName, OrderBy, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind as Wildcard, SetExpr, TableFactor, TableWithJoins, Visitor,
};

use super::{
    expressions::{column_name, conjuncts, visit_subqueries},
    functions::is_scalar,
    reads::Reads,
    scope::{Field, Fields, Origin, Relation, Scope, fold, rename},
    state::{ConditionSite, Rewrite},
};
use crate::{
    database::Dialect,
    error::{Error, Result},
    retriever::{
        catalogue::Catalogue,
        settings::Params,
        syntax::{Tokens, position, visit, visit_expressions},
    },
};

/// A join's condition, with its site and the index of the first relation on its right side.
type JoinCondition<'q> = (&'q JoinConstraint, ConditionSite, usize);

pub fn rewrite(
    query: &Query,
    catalogue: &Catalogue,
    params: &Params,
    tokens: &mut Tokens,
    reads: &mut Reads,
) -> Result<()> {
    if !reads.tables.values().any(|read| read.table(catalogue).is_restricted()) {
        return Ok(());
    }
    let (equalities, outputs, ctes) = Default::default();
    let mut rewrite = Rewrite { catalogue, params, tokens, reads, equalities, outputs, ctes };
    visit(query, &mut rewrite)?;
    rewrite.follow_equalities()
}

/// A query that has not been reached from the SELECT around it is gone through on its own.
impl Visitor for Rewrite<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        self.query(query, None).err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }
}

pub fn idents(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

fn forget_origins(fields: &mut Fields, keep: impl Fn(&Origin) -> bool) {
    fields.iter_mut().flatten().for_each(|field| field.origin = field.origin.filter(&keep));
}

impl<'a> Rewrite<'a> {
    fn query(&mut self, query: &Query, parent: Option<&Scope<'a, '_>>) -> Result<Fields<'a>> {
        if let Some(fields) = self.outputs.get(&std::ptr::from_ref(query)) {
            return Ok(fields.clone());
        }
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let (mut fields, at) = (self.query(&cte.query, None)?, position(cte.alias.name.span));
            rename(self.catalogue.dialect, &mut fields, &cte.alias);
            let is_read_once = self.reads.ctes.values().filter(|cte| **cte == at).count() == 1;
            forget_origins(&mut fields, |_| is_read_once);
            self.ctes.insert(at, fields);
        }
        let (mut bodies, mut fields) = (vec![&*query.body], None);
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, right]),
                SetExpr::Select(select) => fields = self.select(select, &query.order_by, parent)?,
                SetExpr::Query(inner) => fields = self.query(inner, parent)?,
                _ => fields = None,
            }
        }
        let is_set_operation = matches!(*query.body, SetExpr::SetOperation { .. });
        forget_origins(&mut fields, |_| !is_set_operation && query.limit_clause.is_none() && query.fetch.is_none());
        self.outputs.insert(query, fields.clone());
        Ok(fields)
    }

    fn select(
        &mut self,
        select: &Select,
        order: &Option<OrderBy>,
        parent: Option<&Scope<'a, '_>>,
    ) -> Result<Fields<'a>> {
        let mut scope = Scope { dialect: self.catalogue.dialect, relations: Vec::new(), merges_columns: false, parent };
        let mut joins = Vec::new();
        select.from.iter().try_for_each(|from| self.add_joins(from, &mut scope, &mut joins))?;

        let mut outcome = Ok(());
        let mut enter = |query: &Query| {
            if let Err(error) = self.query(query, Some(&scope)) {
                outcome = Err(error);
            }
        };
        visit_subqueries(&select.projection, &mut enter);
        visit_subqueries(&select.selection, &mut enter);
        outcome?;

        for (constraint, site, right) in joins {
            match constraint {
                JoinConstraint::On(condition) => self.condition(condition, &scope, &site)?,
                JoinConstraint::Using(names) => {
                    names.iter().for_each(|name| self.note_using(&idents(name), &scope, &site, right));
                }
                _ => {}
            }
        }
        if let Some(condition) = &select.selection {
            self.condition(condition, &scope, &ConditionSite { visible: scope.all(), restricted: scope.all() })?;
        }
        self.finish_searches(select, order, &scope)?;
        if scope.dialect == Dialect::Postgres {
            self.widen_grouping(select, &scope)?;
        }
        let mut fields = projection(select, &scope);
        let groups = independent_groups(select, &scope);
        forget_origins(&mut fields, |origin| {
            let is_same = |group: &Origin| group.read == origin.read && std::ptr::eq(group.column, origin.column);
            groups.as_ref().is_none_or(|groups| groups.iter().any(is_same))
        });
        Ok(fields)
    }

    fn condition(&mut self, condition: &Expr, scope: &Scope<'a, '_>, site: &ConditionSite) -> Result<()> {
        conjuncts(scope.dialect, condition).into_iter().try_for_each(|conjunct| {
            self.push_down(conjunct, scope, site);
            self.move_search(conjunct, scope, site)
        })
    }

    fn add_joins<'q>(
        &mut self,
        from: &'q TableWithJoins,
        scope: &mut Scope<'a, '_>,
        conditions: &mut Vec<JoinCondition<'q>>,
    ) -> Result<()> {
        let left = scope.relations.len();
        self.add_relation(&from.relation, scope, conditions)?;
        for join in &from.joins {
            let right = scope.relations.len();
            self.add_relation(&join.relation, scope, conditions)?;
            let end = scope.relations.len();
            // In SQLite a comma binds as tightly as a join, so every earlier relation may be on the left side.
            let (constraint, restricted, nullable) = match &join.join_operator {
                Join::Join(on) | Join::Inner(on) | Join::CrossJoin(on) | Join::StraightJoin(on) => {
                    (on, left..end, 0..0)
                }
                Join::Left(on) | Join::LeftOuter(on) => (on, right..end, right..end),
                Join::Right(on) | Join::RightOuter(on) => (on, left..right, 0..right),
                Join::FullOuter(on) => (on, 0..0, 0..end),
                _ => (&JoinConstraint::Natural, 0..0, 0..end),
            };
            scope.relations[nullable].iter_mut().for_each(|relation| relation.is_nullable = true);
            scope.merges_columns |= !matches!(constraint, JoinConstraint::On(_) | JoinConstraint::None);
            conditions.push((constraint, ConditionSite { visible: left..end, restricted }, right));
        }
        Ok(())
    }

    fn add_relation<'q>(
        &mut self,
        factor: &'q TableFactor,
        scope: &mut Scope<'a, '_>,
        conditions: &mut Vec<JoinCondition<'q>>,
    ) -> Result<()> {
        let mut relation = Relation { name: None, fields: None, read: None, is_nullable: false };
        let alias = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.add_joins(table_with_joins, scope, conditions);
            }
            TableFactor::Table { name, alias, .. } => {
                let name = idents(name);
                let at = position(name[0].span);
                relation.name = name.last().cloned();
                relation.read = Some(at).filter(|at| self.reads.tables.contains_key(at));
                relation.fields = match self.reads.ctes.get(&at) {
                    Some(cte) => self.ctes.get(cte).cloned().flatten(),
                    None => relation.read.map(|read| self.table_fields(read)),
                };
                alias
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                relation.fields = self.query(subquery, Some(&*scope).filter(|_| *lateral))?;
                alias
            }
            _ => &None,
        };
        if let Some(alias) = alias {
            relation.name = Some(alias.name.clone());
            rename(scope.dialect, &mut relation.fields, alias);
        }
        scope.relations.push(relation);
        Ok(())
    }

    fn table_fields(&self, read: usize) -> Vec<Field<'a>> {
        let fields = self.table(read).columns.iter().map(|column| Field {
            name: fold(self.catalogue.dialect, &Ident::with_quote('"', &column.name)),
            origin: Some(Origin { read, column, is_nullable: false }),
        });
        fields.collect()
    }
}

/// Returns the columns of the select list.
pub fn projection<'a>(select: &Select, scope: &Scope<'a, '_>) -> Fields<'a> {
    let mut fields = Vec::new();
    for item in &select.projection {
        let (expr, name) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, column_name(expr).and_then(<[_]>::last)),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            _ => {
                for index in expanded(item, scope)? {
                    scope.relations[index].fields.as_ref()?;
                    fields.extend(scope.relations[index].joined_fields());
                }
                continue;
            }
        };
        let origin = scope.find(expr).filter(|found| found.relation.is_some()).map(|found| found.origin);
        fields.push(Field { name: name.map_or(String::new(), |name| fold(scope.dialect, name)), origin });
    }
    Some(fields)
}

/// Returns the relations whose columns a wildcard stands for, if it stands for all of them in their order.
fn expanded(item: &SelectItem, scope: &Scope) -> Option<Vec<usize>> {
    match item {
        SelectItem::Wildcard(_) if !scope.merges_columns => Some(scope.all().collect()),
        SelectItem::QualifiedWildcard(Wildcard::ObjectName(name), _) => {
            Some(scope.named(&idents(name))).filter(|relations| relations.len() == 1)
        }
        _ => None,
    }
}

/// Returns the columns by which rows can be left out before a SELECT without changing its other result rows. `None`
/// means any column, as each result row comes from one input row.
fn independent_groups<'a>(select: &Select, scope: &Scope<'a, '_>) -> Option<Vec<Origin<'a>>> {
    let (mut has_window, mut may_aggregate) = (false, select.having.is_some());
    visit_expressions(&select.projection, |expr| {
        if let Expr::Function(function) = expr {
            has_window |= function.over.is_some();
            may_aggregate |= !is_scalar(scope.dialect, &function.name);
        }
    });
    match &select.group_by {
        _ if has_window || matches!(select.distinct, Some(Distinct::On(_))) => Some(Vec::new()),
        GroupByExpr::Expressions(groups, _) if groups.is_empty() => may_aggregate.then(Vec::new),
        GroupByExpr::Expressions(groups, modifiers) if modifiers.is_empty() => {
            let origins: Option<_> = groups.iter().map(|group| Some(scope.find(group)?.origin)).collect();
            Some(origins.unwrap_or_default())
        }
        _ => Some(Vec::new()),
    }
}
