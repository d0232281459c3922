//! Walks a syntax tree.
//!
//! sqlparser's walk is generic, so the code for the whole SQL grammar is compiled anew for each type of visitor. Every
//! visitor goes through the one type here, which shortens the build.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, GroupByExpr, Ident, ObjectName, OrderBy, OrderByExpr, Query, Select, Statement, TableFactor, ValueWithSpan,
    Visit, Visitor,
};

use crate::error::{Error, Result};

/// Shows the visitor each part of the node, until it breaks with an error.
pub fn visit(node: &impl Visit, visitor: &mut dyn Visitor<Break = Error>) -> Result<()> {
    node.visit(&mut Forward(visitor)).break_value().map_or(Ok(()), Err)
}

/// Calls `on_expr` with each expression of the node, also those in subqueries.
pub fn visit_expressions(node: &impl Visit, on_expr: impl FnMut(&Expr)) {
    let _ = visit(node, &mut Expressions(on_expr));
}

struct Expressions<F>(F);

impl<F: FnMut(&Expr)> Visitor for Expressions<F> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.0(expr);
        ControlFlow::Continue(())
    }
}

struct Forward<'a>(&'a mut dyn Visitor<Break = Error>);

macro_rules! forward {
    ($($node:ty: $($method:ident),+;)+) => {$($(
        fn $method(&mut self, node: &$node) -> ControlFlow<Error> {
            self.0.$method(node)
        }
    )+)+};
}

// A method that sqlparser adds would otherwise never reach the guard.
#[deny(clippy::missing_trait_methods)]
impl Visitor for Forward<'_> {
    type Break = Error;

    forward! {
        Expr: pre_visit_expr, post_visit_expr;
        GroupByExpr: pre_visit_group_by, post_visit_group_by;
        Ident: pre_visit_ident, post_visit_ident;
        ObjectName: pre_visit_relation, post_visit_relation;
        OrderBy: pre_visit_order_by, post_visit_order_by;
        OrderByExpr: pre_visit_order_by_expr, post_visit_order_by_expr;
        Query: pre_visit_query, post_visit_query;
        Select: pre_visit_select, post_visit_select;
        Statement: pre_visit_statement, post_visit_statement;
        TableFactor: pre_visit_table_factor, post_visit_table_factor;
        ValueWithSpan: pre_visit_value, post_visit_value;
    }
}
