//! Server-sent events. The APIs repeat an event's name in its data, so only the data is kept.

#[derive(Default)]
pub struct SseParser {
    line: Vec<u8>,
    data: String,
    follows_return: bool,
}

impl SseParser {
    /// The events that `chunk` completes. It may end anywhere, even inside a character.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<String> {
        let mut events = Vec::new();
        for &byte in chunk {
            match byte {
                b'\n' if self.follows_return => {}
                b'\n' | b'\r' => events.extend(self.end_line()),
                _ => self.line.push(byte),
            }
            self.follows_return = byte == b'\r';
        }
        events
    }

    fn end_line(&mut self) -> Option<String> {
        if self.line.is_empty() {
            let data = std::mem::take(&mut self.data);
            return Some(data.trim().to_owned()).filter(|data| !data.is_empty());
        }
        if let Some(data) = String::from_utf8_lossy(&self.line).trim_start_matches('\u{feff}').strip_prefix("data:") {
            self.data.extend([data, "\n"]);
        }
        self.line.clear();
        None
    }
}
