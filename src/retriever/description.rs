//! Gathers what is shown of the database for a question: its tables, and their values where that is allowed.

use super::{
    prompt::{Description, Selection, ValueNotes, room},
    references::References,
    service::{CachedCatalogue, Retriever},
    settings::{Params, Question},
    values::Profiles,
};
use crate::error::{Error, Result};

impl Retriever {
    /// Returns the name and the definition of each visible table, without stored values.
    pub async fn tables(&self) -> Result<Vec<(String, String)>> {
        let cached = self.current().await?;
        let table = |index| (cached.catalogue.plain_name(index), cached.text().definition(index, &ValueNotes::new()));
        Ok((0..cached.catalogue.tables.len()).map(table).collect())
    }

    /// Returns the schema as the model sees it for a question, or else all of it.
    pub async fn describe(&self, question: Option<&Question>, params: &Params) -> Result<String> {
        let cached = self.current().await?;
        let selection = match question {
            Some(question) => self.select(&cached, question, &[])?,
            None => Selection { shown: (0..cached.catalogue.tables.len()).collect(), omitted: Vec::new() },
        };
        let described = self.description(&cached, selection, question, params).await?;
        let matches = cached.text().match_paragraph(&described.matches);
        let comments = matches.map(|text| format!("\n-- {}", text.replace('\n', "\n-- ")));
        Ok(described.schema(&described.selection.shown) + &comments.unwrap_or_default())
    }

    /// The tables that the model has requested go first, then the user's own choice, and then those that a follow-up
    /// question builds on.
    pub(super) fn select(
        &self,
        cached: &CachedCatalogue,
        question: &Question,
        requested: &[usize],
    ) -> Result<Selection> {
        let catalogue = &cached.catalogue;
        let find = |name: &String| {
            let exact = (0..catalogue.tables.len()).find(|&index| catalogue.plain_name(index) == *name);
            exact.or_else(|| catalogue.find(&name.splitn(2, '.').collect::<Vec<_>>())).ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "select_tables= returned {name:?}, which is no visible table; return names from its second argument"
                ))
            })
        };
        let mut first = requested.to_vec();
        first.extend(question.tables.iter().flatten().map(find).collect::<Result<Vec<_>>>()?);
        for (_, sql) in question.recent().iter().rev() {
            first.extend(References::of(catalogue, sql).indices());
        }
        Ok(cached.text().select(&question.in_context(), &first, question.tables.is_some(), self.settings.schema_budget))
    }

    pub(super) async fn description(
        &self,
        cached: &CachedCatalogue,
        selection: Selection,
        question: Option<&Question>,
        params: &Params,
    ) -> Result<Description> {
        let (settings, text, reader) = (&self.settings, cached.text(), self.reader(cached, params));
        let shows_values = settings.samples > 0 || settings.match_values;
        let profiles = if shows_values { reader.profiles(&selection.shown).await? } else { Profiles::new() };
        let matches = match question.filter(|_| settings.match_values) {
            Some(question) => reader.matches(&question.text, &selection.shown, &profiles).await?,
            None => Vec::new(),
        };
        let mut room = room(settings);
        let definitions = selection.shown.iter().map(|&index| {
            let notes = profiles.get(&index).map(|profile| text.value_notes(index, profile, settings, &mut room));
            (index, text.definition(index, &notes.unwrap_or_default()))
        });
        // The words of a follow-up, or any ranking beside the user's own, would point to the wrong tables.
        let question = question.filter(|question| question.history.is_empty() && question.tables.is_none());
        let linked = question.map(|question| text.linked(&question.text, &matches, &selection.shown));
        Ok(Description { definitions: definitions.collect(), selection, matches, linked: linked.unwrap_or_default() })
    }
}
