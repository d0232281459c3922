//! Takes the SQL out of a model's reply. It only finds the statement: the guard decides whether it may run.

use super::{syntax, words::mentions};
use crate::database::Dialect;

pub const CANNOT_ANSWER: &str = "CANNOT_ANSWER";
pub const SHOW_TABLES: &str = "SHOW_TABLES";
/// The words that begin a statement. Writes are included, so that a `DELETE ... (SELECT ...)` is found whole and
/// refused.
const VERBS: &str = "select with values insert update delete replace merge drop create alter truncate grant revoke \
                     pragma attach detach vacuum copy call set show explain begin commit load table";
const THOUGHTS: [&str; 4] = ["think", "thinking", "reasoning", "thought"];
/// Phrases that introduce a query which replaces the earlier one.
const CORRECTIONS: &str = "corrected,correction,correct query,correct version,revised,updated query,fixed query,\
                           final query,final answer,or better";
/// Words with which a model begins to take back what it has written.
const APOLOGIES: [&str; 4] = ["wait", "sorry", "oops", "actually"];
/// Phrases that introduce a query which is an aside.
const ASIDES: &str = "instead,alternative,alternatively,equivalent,equivalently,another way,could also,can also write,\
                      option 2,option 3,if you want,if you prefer,better than,rather than,mistake,verify";
/// Bounds the parsing that one reply can cause.
const MOST_GUESSES: usize = 12;
const MOST_SEARCHED_BYTES: usize = 50_000;

#[derive(Debug, PartialEq)]
pub enum Extracted {
    Sql(String),
    /// Queries that each answer a part of the question.
    Several(Vec<String>),
    CannotAnswer(String),
    /// A request for the definitions of tables.
    ShowTables(String),
    Nothing,
}

pub fn extract(dialect: Dialect, reply: &str) -> Extracted {
    let reply = reply.replace("[THINK]", "<think>").replace("[/THINK]", "</think>").replace("~~~sql", "```sql");
    let reply = reply.replace("\n~~~", "\n```").replace("[SQL]", "<sql>").replace("[/SQL]", "</sql>");
    let reply = without_thoughts(reply.trim_end().trim_end_matches("<|im_end|>"));
    let unwrapped = from_json(reply);
    let reply = unwrapped.as_deref().unwrap_or(reply);
    let queries = answers(dialect, statements(dialect, reply));
    // A marker counts if it begins a line or no query parses. Otherwise the reply only mentions it.
    let after = |marker: &str| {
        let at = reply.find(marker).filter(|&at| {
            let begins_line =
                reply[..at].trim_end_matches([' ', '*', '`', '-']).chars().last().is_none_or(|last| last == '\n');
            begins_line || !queries.iter().any(|sql| syntax::parses(dialect, sql))
        })?;
        let text = reply[at + marker.len()..].trim_matches(|c: char| ":*`".contains(c) || c.is_whitespace());
        Some(format!("{text:.1000}"))
    };
    // A query beside a request for tables is a guess, but one beside the bare word is the answer.
    let request = after(&format!("{SHOW_TABLES}:")).or_else(|| after("SHOW TABLES:"));
    let request = request.or_else(|| after(SHOW_TABLES).filter(|_| queries.is_empty()));
    match (request, after(CANNOT_ANSWER), &queries[..]) {
        (Some(request), ..) => Extracted::ShowTables(request),
        (_, Some(reason), _) => Extracted::CannotAnswer(reason),
        (.., []) => Extracted::Nothing,
        (.., [sql]) => Extracted::Sql(sql.to_string()),
        _ => Extracted::Several(queries.iter().map(ToString::to_string).collect()),
    }
}

/// Returns the SQL of a reply that is JSON: either a string, or an object that holds one.
fn from_json(reply: &str) -> Option<String> {
    let value: serde_json::Value = serde_json::from_str(reply.trim_start_matches("```json").trim_matches('`')).ok()?;
    ["sql", "query", "SQL"].iter().find_map(|key| value[key].as_str()).or(value.as_str()).map(Into::into)
}

/// Returns each statement of a reply, with the text before it.
fn statements(dialect: Dialect, reply: &str) -> Vec<(&str, &str)> {
    let is_bare = begins_statement(reply) && in_prose(dialect, reply).is_some_and(|sql| syntax::parses(dialect, sql));
    let mut found = if is_bare { Vec::new() } else { fenced_blocks(dialect, reply) };
    found.retain(|(_, block)| begins_statement(block));
    let mut rest = found.last().map_or(reply, |(_, block)| &reply[offset(reply, block) + block.len()..]);
    // Each search may parse all the rest of the reply, so a long one gets fewer.
    for _ in 0..(MOST_SEARCHED_BYTES / reply.len().max(1)).clamp(1, MOST_GUESSES) {
        let Some(sql) = in_prose(dialect, rest) else { break };
        let (lead, after) = (&rest[..offset(rest, sql)], &rest[offset(rest, sql) + sql.len()..]);
        let parses = syntax::parses(dialect, sql);
        // After the first statement, a sentence that begins like one is prose, and a select list alone is a quotation.
        if found.is_empty() || (parses && mentions(&sql.to_lowercase(), "from")) {
            found.push((lead, sql));
        }
        rest = if parses { after } else { "" };
    }
    found
}

/// Returns where a slice of `text` begins in it.
fn offset(text: &str, slice: &str) -> usize {
    slice.as_ptr().addr() - text.as_ptr().addr()
}

/// Returns the queries that the model means as its answer. A later one is left out if it quotes the earlier or is an
/// aside, and replaces it if it corrects it or builds on it. In doubt both are kept, so that the model is asked again.
fn answers<'a>(dialect: Dialect, statements: Vec<(&str, &'a str)>) -> Vec<&'a str> {
    let is_query = |block: &str| ["select", "with", ""].contains(&&*first_word(block).to_lowercase());
    let compact = |sql: &str| sql.to_lowercase().replace(char::is_whitespace, "");
    let has_subquery = |whole: &str, part: &str| compact(whole).contains(&format!("({})", compact(part)));
    let mut kept: Vec<&str> = Vec::new();
    for (lead, sql) in statements {
        let (lead, sql) = (lead.to_lowercase(), sql.trim().trim_end_matches([';', ' ', '\n']));
        // Only the last sentence introduces the query. The others explain the one before it.
        let words = lead.trim_matches(|c: char| !c.is_alphanumeric());
        let sentence = words.rsplit(['.', '\n']).next().unwrap_or_default().trim();
        let says = |phrases: &str| phrases.split(',').any(|phrase| mentions(sentence, phrase));
        let is_correction = says(CORRECTIONS) || APOLOGIES.contains(&first_word(words));
        let is_inline = lead.ends_with('`');
        let quotes = |whole: &str| {
            compact(whole) == compact(sql)
                || has_subquery(whole, sql)
                || (is_inline && compact(whole).contains(&compact(sql)))
        };
        match kept.last_mut() {
            None => kept.push(sql),
            Some(last) if !is_query(sql) || quotes(last) => {}
            Some(last) if !is_inline && (!is_query(last) || !syntax::parses(dialect, last)) => *last = sql,
            Some(last) if is_correction || has_subquery(sql, last) => *last = sql,
            Some(_) if says(ASIDES) || sentence == "or" => {}
            Some(_) => kept.push(sql),
        }
    }
    kept
}

fn without_thoughts(reply: &str) -> &str {
    let mut reply = reply.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    for tag in THOUGHTS {
        let is_open = reply.starts_with(&format!("<{tag}>"));
        // Some servers put the opening tag in the prompt.
        reply = match reply.split_once(&format!("</{tag}>")) {
            Some((before, after)) if is_open || !before.ends_with('\'') && !after.starts_with(['\'', '%']) => {
                after.trim()
            }
            None if is_open => "",
            _ => reply,
        };
    }
    reply
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

fn is_verb(word: &str) -> bool {
    VERBS.split(' ').any(|verb| verb.eq_ignore_ascii_case(word))
}

fn begins_statement(mut text: &str) -> bool {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        let end = [("--", "\n"), ("#", "\n"), ("/*", "*/")].iter().find(|(open, _)| text.starts_with(open));
        match end.and_then(|(_, end)| text.split_once(end)) {
            Some((_, rest)) => text = rest,
            None => return is_verb(first_word(text)),
        }
    }
}

/// The first `needle` outside strings and comments.
fn find_in_code(text: &str, needle: &str) -> Option<usize> {
    let mut at = 0;
    while let Some(next) = text[at..].chars().next() {
        if text[at..].starts_with(needle) {
            return Some(at);
        }
        let spans = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
        at += match spans.iter().find(|(open, _)| text[at..].starts_with(open)) {
            Some((open, close)) => open.len() + text[at + open.len()..].find(close)? + close.len(),
            None => next.len_utf8(),
        };
    }
    None
}

/// Returns each fenced block with the text before it.
fn fenced_blocks(dialect: Dialect, mut reply: &str) -> Vec<(&str, &str)> {
    let mut blocks = Vec::new();
    while let Some((lead, rest)) = reply.split_once("```").filter(|_| blocks.len() < MOST_GUESSES) {
        let rest = rest.trim_start_matches('`');
        let body = if is_verb(first_word(rest)) { rest } else { &rest[first_word(rest).len()..] };
        let end = find_in_code(body, "```").filter(|_| begins_statement(body));
        let end = end.or_else(|| body.find("```").filter(|_| !syntax::parses(dialect, body)));
        // MySQL's own closing backtick may touch the fence.
        let end = end
            .map(|end| end + usize::from(body[end..].starts_with("````") && body[..end].matches('`').count() % 2 == 1));
        blocks.push((lead, &body[..end.unwrap_or(body.len())]));
        reply = body[end.unwrap_or(body.len())..].trim_start_matches('`');
    }
    blocks
}

/// Finds a statement in unfenced text. One that does not parse is still returned, so that its error is reported and no
/// `SELECT` inside it runs instead.
fn in_prose(dialect: Dialect, reply: &str) -> Option<&str> {
    let (mut first, mut depth, mut guesses) = (None::<&str>, 0i32, 0);
    let mut previous = ' ';
    for (at, character) in reply.char_indices() {
        let starts_word = !std::mem::replace(&mut previous, character).is_alphanumeric();
        let is_open = character == '(' && at == 0;
        let word = if starts_word && character.is_ascii_alphabetic() { first_word(&reply[at..]) } else { "" };
        if (is_open && begins_statement(reply)) || is_verb(word) {
            let before = reply[..at].trim_end_matches([' ', '\t', '\r', '*']);
            let is_fresh =
                before.is_empty() || before.trim_end().ends_with([':', '.', '`', '>']) || before.ends_with("\n\n");
            let is_code = before.ends_with('\n') || word.bytes().all(|byte| byte.is_ascii_uppercase());
            if if first.is_none() { is_fresh || is_code } else { is_fresh && depth <= 0 } {
                let statement = up_to_prose(dialect, &reply[at..], before.ends_with('`'));
                guesses += 1;
                // What failed to parse may be a whole query that runs on into this one.
                let start = first.map_or(at, |first| offset(reply, first));
                if start < at
                    && first_word(statement).eq_ignore_ascii_case("select")
                    && let earlier = up_to_prose(dialect, &reply[start..at], false)
                    && syntax::parses(dialect, earlier)
                {
                    return Some(earlier);
                }
                if syntax::parses(dialect, statement) || guesses == MOST_GUESSES {
                    return Some(statement);
                }
                // Prose begins with a capital, and SQL is all in one case.
                let is_prose =
                    |text: &&str| text.starts_with(char::is_uppercase) && first_word(text).contains(char::is_lowercase);
                first = first.filter(|first| !is_prose(first)).or(Some(statement));
            }
        }
        if first.is_some() {
            depth += i32::from(character == '(') - i32::from(character == ')');
        }
    }
    first
}

fn up_to_prose(dialect: Dialect, text: &str, is_inline: bool) -> &str {
    let text = text.split("</").next().filter(|_| text.trim_end().ends_with('>')).unwrap_or(text);
    if is_inline {
        // MySQL's names are in backticks too, so the first one may not be the end.
        let ends = || text.match_indices('`').step_by(2).take(MOST_GUESSES).map(|(at, _)| &text[..at]);
        let is_whole = |sql: &&str| !sql.ends_with([' ', '.', ',', '(']) && syntax::parses(dialect, sql);
        if let Some(sql) = ends().find(is_whole).or(ends().last()) {
            return sql;
        }
    }
    if let Some(end) = find_in_code(text, ";") {
        let rest = text[end..].trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        let word = first_word(rest);
        let is_sentence = word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
        return if begins_statement(rest) && (!is_sentence || syntax::parses(dialect, rest)) {
            text
        } else {
            &text[..end]
        };
    }
    // The query is cut only before a line that reads as prose. A line that merely fails to parse could be a mistyped
    // WHERE.
    let begins_sentence = |(at, _): &(usize, &str)| {
        let line = text[*at..].trim_start().lines().next().unwrap_or_default().trim_end();
        let (word, is_apart) = (first_word(line), text[at + 1..].starts_with(['\n', '\r']));
        let is_capitalised = word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
        line.starts_with("```")
            || (is_apart && (line.starts_with(['*', '#', '-', '>']) || line.starts_with("1. ")))
            || (is_capitalised && (line.ends_with(['.', ':', '!']) || (is_apart && !syntax::is_clause_word(word))))
    };
    let mut ends =
        text.match_indices('\n').take(200).filter(begins_sentence).map(|(at, _)| &text[..at]).take(MOST_GUESSES);
    if syntax::parses(dialect, text) { text } else { ends.find(|sql| syntax::parses(dialect, sql)).unwrap_or(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sql(reply: &str) -> String {
        match extract(Dialect::Sqlite, reply) {
            Extracted::Sql(sql) => sql,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn the_query_is_found_however_it_is_wrapped() {
        let query = "WITH a AS (\nSELECT ';```' AS x\n)\nSELECT x FROM a\nWHERE x IN (SELECT x FROM a)";
        let wrappers = [
            "{}",
            "{};\n",
            "```sql\n{}\n```",
            "```\n{};\n```\nThis returns:\n```\nx\n```",
            "```SQL {}```",
            "Here's the query:\n```postgresql\n{}",
            "<think>Perhaps SELECT 1? ```sql\nSELECT 2\n```</think>\n{}",
            "I should select 1.</think>```sql\n{}\n```",
            "```sql\nSELECT wrong\n```\nOr better:\n```sql\n{}\n```",
            "With the schema given, this SELECT will do it: {}; It's quick.",
            "Select the rows like so:\n\n{}\n\nThis gives what you asked for.",
            "<sql>{}</sql>",
            "[THINK]SELECT 2[/THINK]~~~sql\n{}\n~~~<|im_end|>",
            "```sql\n{}\n```\nFor all rows instead:\n```sql\nSELECT 2\n```\nTo fix speed:\n```sql\nCREATE INDEX i ON a \
             (x)\n```",
            "{}\n\n**Explanation:** it selects x",
        ];
        for wrapper in wrappers {
            assert_eq!(sql(&wrapper.replace("{}", query)), query, "{wrapper}");
        }
        assert_eq!(sql("Use `select 1` for that, or `x`."), "select 1");
        assert_eq!(sql("```json\n{\"sql\": \"select 1\"}\n```"), "select 1");
        assert_eq!(sql("(SELECT 1) UNION (SELECT 2)"), "(SELECT 1) UNION (SELECT 2)");
    }

    #[test]
    fn a_bad_statement_is_kept_whole() {
        let statements = [
            "DELETE FROM t WHERE id IN (SELECT id FROM t)",
            "INSERT INTO t\nSELECT * FROM t",
            "SELECT 1; DROP TABLE t",
            "SELECT a,, b FROM (\n\nSELECT 1\n) t",
            "select a from t\nwhere (",
            "SELECT id FROM o\nWhre id = 2",
        ];
        for statement in statements {
            assert_eq!(sql(statement), statement);
            assert_eq!(sql(&format!("Try this: {statement}")), statement);
        }
    }

    #[test]
    fn two_queries_are_never_taken_for_one() {
        let (low, high) = ("SELECT min(size) FROM pots", "SELECT max(size) FROM pots");
        let replies = [
            "{a};\n\n{b};",
            "{a}; {b}",
            "{a}\n\n{b}",
            "{a}\n{b}",
            "```sql\n{a};\n\n-- The largest\n{b};\n```",
            "```sql\n{a}\n```\n```sql\n{b}\n```",
            "First:\n```sql\n{a}\n```\nThis is one size or NULL. Finally, the largest:\n```sql\n{b}\n```",
            "The smallest: {a};\nThe largest: {b};",
            "```sql\n{a}\n```\nAnd another for the final part, full or not:\n```sql\n{b}\n```",
            "```sql\n{b} WHERE size < ({a})\n```\nOf all pots:\n```sql\n{b}\n```",
            "```sql\n{a}\n```\nFor customers who wait, with one or more pots: `{b}`",
            "1. `{a}`\n2. `{b}`",
            "{a};\n\nAnd for the largest:\n```sql\n{b}\n```",
        ];
        for reply in replies {
            let found = sql(&reply.replace("{a}", low).replace("{b}", high));
            let is_whole = found.starts_with("Several") || !syntax::parses(Dialect::Sqlite, &found);
            assert!(is_whole && found.contains(low) && found.contains(high), "{reply}: {found}");
        }
    }

    #[test]
    fn an_explanation_is_no_second_query() {
        let query = "SELECT id FROM pots WHERE size > (SELECT avg(size) FROM pots)";
        let replies = [
            "```sql\n{}\n```\nAgain:\n```sql\n{};\n```",
            "{};\n\nHere `SELECT id FROM pots` reads them, and `SELECT *` is avoided.",
            "{};\n\nThis is better than `SELECT * FROM pots`, which returns everything.",
            "```sql\n{}\n```\n- `SELECT ... FROM pots` reads them.\n- `SELECT AVG(pots.size)` is the mean.",
            "```sql\n{}\n```\nActually the inner query is the mean:\n```sql\nSELECT avg(size) FROM pots\n```",
            "```sql\n{}\n```\nA common mistake is to write:\n```sql\nSELECT id FROM pots WHERE size > avg(size)\n```",
            "Option 1:\n```sql\n{}\n```\nOption 2:\n```sql\nSELECT size FROM pots\n```",
            "It was:\n```sql\nSELECT sise FROM pots\n```\nHere is the correct query:\n```sql\n{}\n```",
            "First the mean:\n```sql\nSELECT avg(size) FROM pots\n```\nThen:\n```sql\n{}\n```",
            "```sql\n{}\n```\nSHOW_TABLES is not needed here.",
        ];
        for reply in replies {
            assert_eq!(sql(&reply.replace("{}", query)), query, "{reply}");
        }
    }

    #[test]
    fn replies_without_a_query() {
        assert_eq!(sql("I cannot help with that."), "Nothing");
        assert_eq!(sql("<think>SELECT 1"), "Nothing");
        assert_eq!(sql("**CANNOT_ANSWER:** no weather here"), "CannotAnswer(\"no weather here\")");
    }
}
