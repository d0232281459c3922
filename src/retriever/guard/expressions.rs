//! Ways to take an expression apart.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator as Op, Expr, Ident, Query, Visit, Visitor};

use crate::{database::Dialect, error::Error, retriever::syntax::visit};

/// Returns the parts of a column's name, if the expression is one.
pub fn column_name(expr: &Expr) -> Option<&[Ident]> {
    match unwrapped(expr) {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// Returns the expression without the parentheses around it.
pub fn unwrapped(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Returns the operands of a chain such as `a AND b AND c`, in their order.
pub fn operands<'a>(expr: &'a Expr, operator: &Op) -> Vec<&'a Expr> {
    let (mut pending, mut found) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryOp { left, op, right } if op == operator => pending.extend([&**right, left]),
            _ => found.push(expr),
        }
    }
    found
}

/// Returns conditions that each hold for every row for which `condition` holds.
///
/// The parser and the databases rank some operators differently: MySQL's `||` and `XOR` bind less tightly than AND. So
/// a chain is split only if it has no kind of OR outside parentheses.
pub fn conjuncts(dialect: Dialect, condition: &Expr) -> Vec<&Expr> {
    let (condition, mut has_or) = (unwrapped(condition), false);
    visit_outer(condition, |expr| {
        if let Expr::BinaryOp { op, .. } = expr {
            has_or |= matches!(op, Op::Or | Op::Xor) || (*op == Op::StringConcat && dialect == Dialect::MySql);
        }
        !matches!(expr, Expr::Nested(_) | Expr::Function(_) | Expr::Case { .. })
    });
    match &operands(condition, &Op::And)[..] {
        parts @ [_, _, ..] if !has_or => parts.iter().flat_map(|part| conjuncts(dialect, part)).collect(),
        _ => vec![condition],
    }
}

/// Calls `enter` with each expression that is not in a subquery. It returns whether to visit the expression's parts.
pub fn visit_outer(node: &impl Visit, enter: impl FnMut(&Expr) -> bool) {
    let _ = visit(node, &mut Outer { on_expr: enter, on_query: |_: &Query| (), skipped: 0 });
}

/// Calls `on_query` with each query that is not in another.
pub fn visit_subqueries(node: &impl Visit, on_query: impl FnMut(&Query)) {
    let _ = visit(node, &mut Outer { on_expr: |_: &Expr| true, on_query, skipped: 0 });
}

struct Outer<E, Q> {
    on_expr: E,
    on_query: Q,
    /// How deep the visit is inside a part that it skips.
    skipped: usize,
}

impl<E: FnMut(&Expr) -> bool, Q: FnMut(&Query)> Visitor for Outer<E, Q> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.skipped += usize::from(self.skipped > 0 || !(self.on_expr)(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.skipped = self.skipped.saturating_sub(1);
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        if self.skipped == 0 {
            (self.on_query)(query);
        }
        self.skipped += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        self.skipped -= 1;
        ControlFlow::Continue(())
    }
}
