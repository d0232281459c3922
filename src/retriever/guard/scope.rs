//! The tables of one SELECT, and which table's column a name means. Where that is in doubt, a name means none.

use std::ops::Range;

use sqlparser::ast::{Expr, Ident, TableAlias};

use super::expressions::column_name;
use crate::{database::Dialect, retriever::catalogue::Column};

/// The column of a table that a value comes from unchanged.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// The position at which the query reads the table.
    pub read: usize,
    pub column: &'a Column,
    /// Whether an outer join can put NULL in its place.
    pub is_nullable: bool,
}

/// A column of a table, a subquery or a CTE.
#[derive(Clone)]
pub struct Field<'a> {
    /// The name as it is compared. It is empty where the database makes one up.
    pub name: String,
    /// The origin is set only if leaving out rows at the origin does no more than leave out the rows with those values
    /// here.
    pub origin: Option<Origin<'a>>,
}

/// The columns of a relation, or `None` if they are not known.
pub type Fields<'a> = Option<Vec<Field<'a>>>;

/// One item of a FROM clause.
pub struct Relation<'a> {
    pub name: Option<Ident>,
    pub fields: Fields<'a>,
    /// The position at which the query reads it, if it is a table.
    pub read: Option<usize>,
    /// Whether an outer join can put NULL in the place of its rows.
    pub is_nullable: bool,
}

pub struct Scope<'a, 'p> {
    pub dialect: Dialect,
    pub relations: Vec<Relation<'a>>,
    /// Whether a join merges columns, with USING or NATURAL.
    pub merges_columns: bool,
    /// The scope of the SELECT around this one.
    pub parent: Option<&'p Scope<'a, 'p>>,
}

/// A column that a name was found to mean.
#[derive(Clone, Copy)]
pub struct FoundColumn<'a> {
    /// The index of its relation, or `None` if it belongs to an enclosing SELECT.
    pub relation: Option<usize>,
    pub origin: Origin<'a>,
}

impl FoundColumn<'_> {
    pub fn is_in(&self, relations: &Range<usize>) -> bool {
        self.relation.is_some_and(|index| relations.contains(&index))
    }
}

/// Returns a name as it is compared.
pub fn fold(dialect: Dialect, ident: &Ident) -> String {
    let keeps_case = dialect == Dialect::Postgres && ident.quote_style.is_some();
    if keeps_case { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

/// Applies the column names of an alias such as `t (a, b)`.
pub fn rename(dialect: Dialect, fields: &mut Fields, alias: &TableAlias) {
    for (field, column) in fields.iter_mut().flatten().zip(&alias.columns) {
        field.name = fold(dialect, &column.name);
    }
}

impl<'a> Relation<'a> {
    /// Returns the columns as the SELECT sees them, after its joins.
    pub fn joined_fields(&self) -> impl Iterator<Item = Field<'a>> {
        self.fields.iter().flatten().map(|field| Field { name: field.name.clone(), origin: self.joined(field) })
    }

    fn joined(&self, field: &Field<'a>) -> Option<Origin<'a>> {
        field.origin.map(|origin| Origin { is_nullable: origin.is_nullable || self.is_nullable, ..origin })
    }
}

impl<'a> Scope<'a, '_> {
    pub fn all(&self) -> Range<usize> {
        0..self.relations.len()
    }

    /// Returns the indices of the relations that `qualifier` could mean. Without one, that is all of them.
    pub fn named(&self, qualifier: &[Ident]) -> Vec<usize> {
        let Some(wanted) = qualifier.last().map(|name| fold(self.dialect, name)) else { return self.all().collect() };
        let has_name = |name: &Ident| fold(self.dialect, name) == wanted;
        self.all().filter(|index| self.relations[*index].name.as_ref().is_some_and(has_name)).collect()
    }

    /// Returns every column of this scope that has the name, with the index of its relation.
    pub fn candidates(&self, name: &[Ident]) -> Vec<(usize, Option<Origin<'a>>)> {
        let [qualifier @ .., column] = name else { return Vec::new() };
        let column = &fold(self.dialect, column);
        let of_relation = |index: usize| {
            let relation = &self.relations[index];
            let fields = relation.fields.iter().flatten().filter(move |field| field.name == *column);
            fields.map(move |field| (index, relation.joined(field)))
        };
        self.named(qualifier).into_iter().flat_map(of_relation).collect()
    }

    /// Finds the column that an expression names.
    pub fn find(&self, expr: &Expr) -> Option<FoundColumn<'a>> {
        self.find_name(column_name(expr)?)
    }

    pub fn find_name(&self, name: &[Ident]) -> Option<FoundColumn<'a>> {
        let candidates = self.candidates(name);
        let is_certain = match (name, &self.named(&name[..name.len() - 1])[..]) {
            ([_], _) => !self.merges_columns || self.is_like_first(&candidates),
            ([_, _], []) if self.relations.iter().all(|relation| relation.name.is_some()) => {
                return self.parent?.find_name(name).map(|found| FoundColumn { relation: None, ..found });
            }
            // Whether MySQL tells `T` from `t` depends on the server.
            ([.., table, _], [index]) if self.dialect == Dialect::MySql => {
                self.relations[*index].name.as_ref().is_some_and(|name| name.value == table.value)
            }
            (_, relations) => relations.len() == 1,
        };
        // Without USING or NATURAL, the database refuses a name that two columns have.
        let &(index, origin) = candidates.first().filter(|_| is_certain)?;
        Some(FoundColumn { relation: Some(index), origin: origin? })
    }

    /// Whether a column that a join may have merged from `candidates` always has the first one's value.
    fn is_like_first(&self, candidates: &[(usize, Option<Origin>)]) -> bool {
        let Some((_, Some(first))) = candidates.first() else { return false };
        let is_alike = |(_, other): &(usize, Option<Origin>)| {
            other.is_some_and(|other| {
                other.column.kind == first.column.kind && other.column.collation == first.column.collation
            })
        };
        self.relations.iter().all(|relation| relation.fields.is_some())
            && (candidates.len() == 1 || (!first.is_nullable && candidates.iter().all(is_alike)))
    }
}
