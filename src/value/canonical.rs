//! The form in which two values are compared.

use super::{Blob, Collection, Reader, Token, ValueError, Writer};

/// Kinds whose payload is `[digest, Arrow bytes]`. Arrow's bytes vary with chunking and with what lies under nulls,
/// so only the digest of the contents is compared.
const DIGESTED_KINDS: [&str; 3] = ["polars.DataFrame", "polars.Series", "pyarrow.ChunkedArray"];

impl Blob {
    /// Bytes that are equal for values that differ only in the order of dicts and sets, in the bits of a NaN, or in
    /// the module of a class (a script's classes have one module when it is run and another when it is imported).
    pub fn canonical(&self) -> Result<Vec<u8>, ValueError> {
        let (mut reader, mut writer) = (Reader::new(self.bytes()), Writer::default());
        copy(&mut reader, &mut writer, 0)?;
        reader.finish()?;
        Ok(writer.into_bytes())
    }
}

fn copy(reader: &mut Reader<'_>, writer: &mut Writer, nesting: usize) -> Result<(), ValueError> {
    let token = reader.read(nesting)?;
    writer.write(normalized(token));
    let (runs, values_per_run, unordered) = match token {
        Token::Items(collection, count) => (count, 1, collection.is_unordered()),
        Token::Dict(count) => (count, 2, true),
        Token::Extension { kind, class: None } if DIGESTED_KINDS.contains(&kind) => return copy_digest(reader, writer),
        Token::Extension { .. } => (1, 1, false),
        _ => return Ok(()),
    };
    let mut starts = Vec::new();
    for _ in 0..runs {
        if unordered {
            starts.push(writer.position());
        }
        for _ in 0..values_per_run {
            copy(reader, writer, nesting + 1)?;
        }
    }
    writer.sort_runs(&starts);
    Ok(())
}

fn normalized(token: Token<'_>) -> Token<'_> {
    match token {
        Token::Float(value) if value.is_nan() => Token::Float(f64::from_bits(0x7ff8 << 48)),
        Token::Extension { kind, class: Some(class) } => Token::Extension { kind, class: class.rsplit('.').next() },
        other => other,
    }
}

fn copy_digest(reader: &mut Reader<'_>, writer: &mut Writer) -> Result<(), ValueError> {
    match (reader.read(0)?, reader.read(0)?, reader.read(0)?) {
        (Token::Items(Collection::List, 2), digest @ Token::Bytes(_), Token::Bytes(_)) => {
            writer.write(digest);
            Ok(())
        }
        _ => Err(ValueError::Malformed("Arrow data lacks its digest".into())),
    }
}
