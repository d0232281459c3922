//! Cuts a catalogue down to what the user has made visible. A rule that names nothing is an error, since a typing
//! mistake would otherwise show what it was meant to hide.

use std::collections::HashSet;

use super::schema::{Catalogue, Reference, Table};
use crate::{
    error::{Error, Result},
    retriever::{settings::Settings, syntax::RowFilter, words::mentions},
    store::sql::TABLE_NAMES,
};

fn unknown<T>(option: &str, name: &str) -> Result<T> {
    Err(Error::InvalidArgument(format!(
        "{option} names {name:?}, which the database does not have or this role cannot read; correct it or remove it"
    )))
}

impl Catalogue {
    /// Every table that `table` or `schema.table` could mean, so that a rule errs on the side of hiding.
    fn all_named(&self, name: &str) -> Vec<usize> {
        let qualified = name.split_once('.').map(|(schema, table)| self.matching(&[schema, table]));
        self.matching(&[name]).into_iter().chain(qualified.into_iter().flatten()).collect()
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.find(&[name]).or_else(|| name.split_once('.').and_then(|(schema, table)| self.find(&[schema, table])))
    }

    fn columns_named(&self, name: &str) -> Vec<(usize, String)> {
        let splits = name.match_indices('.').map(|(at, _)| (self.all_named(&name[..at]), &name[at + 1..]));
        let found = |index: usize, column: &str| {
            Some((index, self.tables[index].columns[self.tables[index].column(column)?].name.clone()))
        };
        splits.flat_map(|(tables, column)| tables.into_iter().filter_map(move |index| found(index, column))).collect()
    }

    /// Finds Perdure's own tables under any prefix, by the journal's columns.
    fn own_tables(&self) -> Vec<usize> {
        let is_journal = |table: &&Table| {
            table.columns.iter().map(|column| &column.name).eq(["run", "seq", "part", "stamp", "body"])
        };
        let stores = self
            .tables
            .iter()
            .filter(is_journal)
            .filter_map(|table| Some((&table.schema, table.name.strip_suffix("entries")?)));
        let names =
            stores.flat_map(|(schema, prefix)| TABLE_NAMES.map(|name| [schema.clone(), format!("{prefix}{name}")]));
        let by_prefix = (0..self.tables.len()).filter(|&index| self.tables[index].name.starts_with("perdure_"));
        names.flat_map(|name| self.matching(&name)).chain(by_prefix).collect()
    }

    /// The tables that show rows of any of `sources`, directly or through each other.
    fn reading(&self, mut sources: Vec<usize>, when_unknown: bool) -> HashSet<usize> {
        let texts = self.tables.iter().enumerate().filter(|(_, table)| table.sources.as_deref() != Some(""));
        let mut texts: Vec<_> =
            texts.map(|(index, table)| (index, table.sources.as_ref().map(|text| text.to_lowercase()))).collect();
        let mut readers = HashSet::new();
        while let Some(source) = sources.pop() {
            let name = self.tables[source].name.to_lowercase();
            let mentions = |text: &String| mentions(text, &name);
            for (reader, _) in
                texts.extract_if(.., |(index, text)| *index != source && text.as_ref().map_or(when_unknown, mentions))
            {
                readers.insert(reader);
                sources.push(reader);
            }
        }
        readers
    }

    fn annotate(&mut self, settings: &Settings) {
        for (name, text) in &settings.descriptions {
            self.all_named(name).into_iter().for_each(|index| self.tables[index].comment.clone_from(text));
            for (index, column) in self.columns_named(name) {
                let columns = self.tables[index].columns.iter_mut();
                columns.filter(|other| other.name == column).for_each(|column| column.comment.clone_from(text));
            }
        }
        for link in &settings.relationships {
            let Some((index, target)) = self.named(&link.table).zip(self.named(&link.target)) else { continue };
            let target = [self.tables[target].schema.clone(), self.tables[target].name.clone()];
            let references = &mut self.tables[index].references;
            if !references.iter().any(|known| known.columns == link.columns) {
                references.push(Reference {
                    columns: link.columns.clone(),
                    target,
                    target_columns: link.target_columns.clone(),
                });
            }
        }
    }

    /// Drops the keys that involve hidden tables or columns, since they would give those names away.
    fn drop_broken_keys(&mut self) {
        let has = |table: &Table, columns: &[String]| columns.iter().all(|name| table.column(name).is_some());
        for index in 0..self.tables.len() {
            if !has(&self.tables[index], &self.tables[index].primary_key) {
                self.tables[index].primary_key.clear();
            }
            let mut references = std::mem::take(&mut self.tables[index].references);
            references.retain(|Reference { columns, target, target_columns }| {
                has(&self.tables[index], columns)
                    && self.find(target).is_some_and(|target| has(&self.tables[target], target_columns))
            });
            self.tables[index].references = references;
        }
    }
}

pub fn restrict(mut all: Catalogue, settings: &Settings) -> Result<Catalogue> {
    all.annotate(settings);
    let own = all.own_tables();
    let (mut hidden, mut hidden_columns, mut filtered) = (own.clone(), Vec::new(), Vec::new());
    for name in &settings.exclude {
        let (tables, columns) = (all.all_named(name), all.columns_named(name));
        if tables.is_empty() && columns.is_empty() {
            return unknown("exclude=", name);
        }
        hidden.extend(tables);
        hidden_columns.extend(columns);
    }
    for (name, condition) in &settings.row_filters {
        let tables = all.all_named(name);
        if tables.is_empty() {
            return unknown("row_filters=", name);
        }
        for index in tables {
            if all.tables[index].filter.replace(RowFilter::parse(all.dialect, all.quoting, name, condition)?).is_some()
            {
                return Err(Error::InvalidArgument(format!("{name:?} has two row filters; join them with AND")));
            }
            filtered.push(index);
        }
    }
    if let Some(name) =
        settings.schemas.iter().flatten().find(|name| !all.tables.iter().any(|table| table.schema == **name))
    {
        return unknown("schemas=", name);
    }

    let has_no_filter = |all: &Catalogue, index: &usize| all.tables[*index].filter.is_none();
    let mut visible: HashSet<_> = match &settings.tables {
        Some(tables) => listed(&mut all, tables, settings.from_model)?,
        None => {
            // Views over restricted tables are hidden, since they would bypass the rules for those tables.
            let has_rules = !(settings.exclude.is_empty() && filtered.is_empty());
            let narrowed = hidden_columns.iter().map(|(index, _)| *index);
            let readers = all
                .reading(hidden.iter().copied().chain(narrowed).chain(filtered.iter().copied()).collect(), has_rules);
            let in_schema = |index: &usize| {
                settings.schemas.as_ref().is_none_or(|names| names.contains(&all.tables[*index].schema))
            };
            (0..all.tables.len())
                .filter(|index| !(readers.contains(index) && has_no_filter(&all, index)))
                .filter(in_schema)
                .collect()
        }
    };
    visible.retain(|index| !hidden.contains(index) && !all.tables[*index].is_partition);
    if let Some(view) =
        all.reading(filtered, true).iter().filter(|index| visible.contains(index) && has_no_filter(&all, index)).min()
    {
        return Err(Error::InvalidArgument(format!(
            "{:?} may show rows of a filtered table, and would be a way round the filter; give it a row filter of its \
             own (\"1 = 1\" if it needs none), or leave it out",
            all.tables[*view].name
        )));
    }
    for (index, name) in hidden_columns {
        all.tables[index].columns.retain(|column| column.name != name);
        all.tables[index].is_narrowed = true;
    }

    let tables = all
        .tables
        .into_iter()
        .enumerate()
        .filter(|(index, table)| visible.contains(index) && !table.columns.is_empty());
    let mut catalogue = Catalogue::new(
        all.dialect,
        all.quoting,
        tables.map(|(_, table)| table).collect(),
        all.unary_functions,
        all.function_owners,
    );
    catalogue.drop_broken_keys();
    Ok(catalogue)
}

fn listed(all: &mut Catalogue, tables: &[(String, Option<Vec<String>>)], may_be_ahead: bool) -> Result<HashSet<usize>> {
    let mut visible = HashSet::new();
    for (name, columns) in tables {
        let index = match all.named(name) {
            Some(index) => index,
            None if may_be_ahead => continue,
            None => return unknown("tables=", name),
        };
        visible.insert(index);
        let (Some(columns), table) = (columns, &mut all.tables[index]) else { continue };
        if let Some(column) = columns.iter().find(|column| !may_be_ahead && table.column(column).is_none()) {
            return unknown("tables=", &format!("{name}.{column}"));
        }
        let kept: HashSet<_> =
            columns.iter().filter_map(|column| Some(table.columns[table.column(column)?].name.clone())).collect();
        table.columns.retain(|column| kept.contains(&column.name));
        table.is_narrowed = true;
    }
    Ok(visible)
}
