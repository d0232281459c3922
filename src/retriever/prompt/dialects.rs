//! What a model that knows other databases gets wrong on this one.

use crate::retriever::server::{Product, Server};

pub fn traps(server: &Server) -> &'static str {
    match server.product {
        Product::Sqlite => "Dates are text, so use date() and strftime(). Dividing integers drops the fraction.",
        Product::Postgres => {
            "Keep the double quotes on names that have them. Text comparison heeds case, except with ILIKE. Dividing \
             integers drops the fraction. ROUND(x, n) needs x::numeric. WHERE and HAVING cannot use a result's alias."
        }
        Product::MariaDb => {
            "Quote names with backticks. Join text with CONCAT(), not ||. Read JSON with JSON_VALUE(), not ->>. There \
             is no ILIKE, FULL JOIN, LATERAL or ANY_VALUE(), and no LIMIT inside IN (...)."
        }
        Product::MySql if server.version.0 < 8 => {
            "Quote names with backticks. Join text with CONCAT(), not ||. There is no WITH, window function, ILIKE or \
             FULL JOIN, and no LIMIT inside IN (...)."
        }
        Product::MySql => {
            "Quote names with backticks. Join text with CONCAT(), not ||. Selected columns must be grouped or \
             aggregated. There is no ILIKE or FULL JOIN, and no LIMIT inside IN (...)."
        }
    }
}
