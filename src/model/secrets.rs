//! Keeps keys out of error messages, where a server may have echoed them.

pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        // A server may echo the token of `Bearer token` alone, or the value escaped as JSON.
        let forms = values.flat_map(|value| [value.trim(), value.split_whitespace().last().unwrap_or_default()]);
        let escaped = |form: &str| form.replace('\\', "\\\\").replace('"', "\\\"");
        let mut forms: Vec<_> =
            forms.filter(|form| !form.is_empty()).flat_map(|form| [escaped(form), form.into()]).collect();
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        Self(forms)
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| hide(&text, secret))
    }
}

/// Replaces a secret with asterisks. A short one, such as the placeholder key `x`, is hidden only where it is a whole
/// word.
fn hide(text: &str, secret: &str) -> String {
    let (mut hidden, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let in_word = text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= 8 || !in_word {
            hidden.extend([&text[copied..start], "***"]);
            copied = end;
        }
    }
    hidden + &text[copied..]
}
