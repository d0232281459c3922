//! What the rewriting of a query knows so far.

use std::{collections::HashMap, ops::Range};

use sqlparser::ast::Query;

use super::{
    reads::Reads,
    scope::{Fields, Origin},
};
use crate::retriever::{
    catalogue::{Catalogue, Table},
    settings::Params,
    syntax::Tokens,
};

pub struct Rewrite<'a> {
    pub catalogue: &'a Catalogue,
    pub params: &'a Params,
    pub tokens: &'a mut Tokens,
    pub reads: &'a mut Reads,
    pub equalities: Vec<Equality<'a>>,
    /// The columns of each query that has been gone through, by its address.
    pub outputs: HashMap<*const Query, Fields<'a>>,
    /// The columns of each CTE, by its position.
    pub ctes: HashMap<usize, Fields<'a>>,
}

/// Where a condition stands, as ranges of its scope's relations.
pub struct ConditionSite {
    /// The relations that it can name.
    pub visible: Range<usize>,
    /// The relations whose rows are of no use unless they meet it. An outer join keeps the others' rows anyway.
    pub restricted: Range<usize>,
}

/// Says that a row of the target's table is of use only if its column has a value that the source column has.
#[derive(Clone, Copy)]
pub struct Equality<'a> {
    pub target: Origin<'a>,
    pub source: Origin<'a>,
}

impl<'a> Rewrite<'a> {
    pub fn table(&self, read: usize) -> &'a Table {
        self.reads.tables[&read].table(self.catalogue)
    }

    /// Returns the origin of the only column of a subquery that has been gone through.
    pub fn only_column(&self, query: &Query) -> Option<Origin<'a>> {
        let [field] = self.outputs.get(&std::ptr::from_ref(query))?.as_deref()? else { return None };
        field.origin
    }
}
