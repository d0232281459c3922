//! Chooses among the user's examples when not all of them fit.

use std::collections::HashSet;

use crate::retriever::words::stems;

/// A few similar examples teach more than many others.
const MOST_CHOSEN: usize = 8;

type Example = (String, String);

/// Returns all the examples if they fit in `room` bytes. Otherwise it returns those that share the rarest words with
/// the question, with the closest one last, next to the question.
pub fn choose<'a>(examples: &'a [Example], question: &str, mut room: usize) -> Vec<&'a Example> {
    let size = |(question, sql): &Example| question.len() + sql.len();
    if examples.iter().map(size).sum::<usize>() <= room {
        return examples.iter().collect();
    }
    let known: Vec<HashSet<_>> =
        examples.iter().map(|(question, sql)| stems(question).into_iter().chain(stems(sql)).collect()).collect();
    let mut scores = vec![0.0; examples.len()];
    for word in stems(question).into_iter().collect::<indexmap::IndexSet<_>>() {
        let sharing: Vec<_> = (0..examples.len()).filter(|&index| known[index].contains(&word)).collect();
        let rarity = (1.0 + examples.len() as f64 / sharing.len() as f64).ln();
        sharing.into_iter().for_each(|index| scores[index] += rarity);
    }
    let mut ranked: Vec<_> = (0..examples.len()).collect();
    ranked.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    let fits = |example: &&Example| room.checked_sub(size(example)).inspect(|left| room = *left).is_some();
    let mut chosen: Vec<_> = ranked.into_iter().map(|index| &examples[index]).filter(fits).take(MOST_CHOSEN).collect();
    chosen.reverse();
    chosen
}
