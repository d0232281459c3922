//! Reads the whole schema in a few queries, whose rows have one shape in every dialect.

use std::{collections::HashMap, time::Duration};

use super::schema::{Catalogue, Column, Reference, Table};
use crate::{
    database::{Address, Dialect},
    error::{Error, Result},
    retriever::{
        execute::{Database, Datum, QueryLimits},
        settings::Settings,
        syntax::Quoting,
    },
};

pub const LIMITS: QueryLimits =
    QueryLimits { max_rows: usize::MAX, max_bytes: usize::MAX, timeout: Duration::from_secs(120) };

struct Queries {
    /// The tables' rows are: schema, table, is on the path, is a view, comment, sources and, on servers, is a partition
    /// and engine.
    tables: String,
    /// The columns' rows are: schema, table, column, type, is required, comment, values, stored type and collation.
    columns: String,
    /// The keys' rows are: schema, table, constraint, column and, for a foreign key, the target's schema, table and
    /// column.
    keys: String,
}

fn sqlite() -> Queries {
    let tables = "SELECT 'main', m.name, 1, l.type <> 'table', '', iif(l.type = 'table', '', m.sql) \
                  FROM pragma_table_list l JOIN sqlite_schema m ON m.name = l.name AND m.type IN ('table', 'view') \
                  WHERE l.schema = 'main' AND l.type <> 'shadow' AND m.name NOT LIKE 'sqlite\\_%' ESCAPE '\\' \
                  ORDER BY m.name";
    let plain = "(SELECT name, sql FROM sqlite_schema WHERE type = 'table' AND rootpage > 0) m";
    let keys = format!(
        "SELECT * FROM (SELECT 'main', m.name, 'key', c.name, NULL, NULL, NULL \
         FROM {plain}, pragma_table_info(m.name) c WHERE c.pk > 0 ORDER BY m.name, c.pk) \
         UNION ALL SELECT 'main', m.name, f.id, f.\"from\", 'main', f.\"table\", f.\"to\" \
         FROM {plain}, pragma_foreign_key_list(m.name) f"
    );
    Queries { tables: tables.into(), columns: sqlite_columns(plain), keys }
}

/// SQLite does not report a column's collation, so each that may have one gets a name of its own for it.
fn sqlite_columns(tables: &str) -> String {
    format!(
        "SELECT 'main', m.name, c.name, c.type, c.\"notnull\", '', '', iif(m.sql IS NULL OR c.hidden = 2, '', 'any'), \
         iif(c.type NOT LIKE '%int%' AND m.sql LIKE '%collate%', m.name || '.' || c.name, '') \
         FROM {tables}, pragma_table_xinfo(m.name) c WHERE c.hidden <> 1"
    )
}

fn postgres() -> Queries {
    // The tables of extensions are left out, like system tables.
    let with = "WITH t AS MATERIALIZED (SELECT c.oid, n.nspname, c.relname, c.relkind, c.relispartition \
                FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' \
                AND n.nspname <> 'information_schema' AND has_schema_privilege(n.oid, 'USAGE') \
                AND has_any_column_privilege(c.oid, 'SELECT') AND NOT EXISTS (SELECT FROM pg_depend d \
                WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e'))";
    let comment = |part: &str| {
        format!(
            "(SELECT description FROM pg_description WHERE objoid = t.oid AND classoid = 'pg_class'::regclass \
             AND objsubid = {part})"
        )
    };
    let tables = format!(
        "{with} SELECT nspname, relname, pg_table_is_visible(t.oid), relkind IN ('v', 'm'), {}, \
         CASE WHEN EXISTS (SELECT FROM pg_rewrite w JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass \
         AND d.objid = w.oid WHERE w.ev_class = t.oid AND d.refclassid = 'pg_proc'::regclass) THEN NULL \
         WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(t.oid) ELSE coalesce((SELECT string_agg(r.relname, ' ') \
         FROM pg_inherits i JOIN pg_class r ON r.oid IN (i.inhparent, i.inhrelid) AND r.oid <> t.oid \
         AND (r.oid = i.inhparent OR NOT r.relispartition) \
         WHERE i.inhparent = t.oid OR i.inhrelid = t.oid), '') END, relispartition FROM t ORDER BY 3 DESC, 1, 2",
        comment("0")
    );
    let columns = format!(
        "{with} SELECT nspname, relname, attname, format_type(atttypid, atttypmod), attnotnull, {}, \
         (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum \
         WHERE enumtypid = atttypid), (SELECT CASE WHEN b.typtype = 'e' THEN 'anyenum' \
         WHEN b.typnamespace = 'pg_catalog'::regnamespace OR b.typname = 'citext' THEN b.typname::text END \
         FROM pg_type d JOIN pg_type b ON b.oid = CASE d.typtype WHEN 'd' THEN d.typbasetype ELSE d.oid END \
         WHERE d.oid = atttypid AND relkind IN ('r', 'p', 'm') AND attgenerated <> 'v'), attcollation::text FROM t \
         JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped \
         WHERE has_column_privilege(t.oid, attnum, 'SELECT') ORDER BY t.oid, attnum",
        comment("attnum")
    );
    let keys = "SELECT n.nspname, c.relname, k.conname, (SELECT attname FROM pg_attribute WHERE attrelid = k.conrelid \
                AND attnum = k.conkey[i]), fn.nspname, f.relname, (SELECT attname FROM pg_attribute \
                WHERE attrelid = k.confrelid AND attnum = k.confkey[i]) FROM pg_constraint k \
                JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace n ON n.oid = c.relnamespace \
                LEFT JOIN pg_class f ON f.oid = k.confrelid \
                LEFT JOIN pg_namespace fn ON fn.oid = f.relnamespace, generate_subscripts(k.conkey, 1) i \
                WHERE k.contype IN ('p', 'f') ORDER BY k.oid, i";
    Queries { tables, columns, keys: keys.into() }
}

const POSTGRES_FUNCTIONS: &str = "SELECT proname, bool_or(pronamespace <> 'pg_catalog'::regnamespace \
    AND typtype IN ('c', 'p')) FROM pg_proc p JOIN pg_type t ON t.oid = p.proargtypes[0] \
    WHERE pronargs - pronargdefaults <= 1 GROUP BY 1";

/// Finds each function that shares its name with one of an extension. Its rows are: name, schema, is on the path and
/// extension.
const POSTGRES_EXTENSION_FUNCTIONS: &str = "WITH owned AS MATERIALIZED (SELECT objid, extname FROM pg_extension e \
    JOIN pg_depend ON refclassid = 'pg_extension'::regclass AND refobjid = e.oid AND classid = 'pg_proc'::regclass \
    AND deptype = 'e') SELECT DISTINCT proname, nspname, nspname = ANY (current_schemas(true)), extname FROM pg_proc p \
    JOIN pg_namespace n ON n.oid = pronamespace LEFT JOIN owned ON objid = p.oid WHERE proname IN (SELECT proname \
    FROM pg_proc f JOIN owned ON objid = f.oid)";

/// Finds the time zone that is set for the role or the database. The driver's setting hides the server's own zone, so
/// the fallback is the log's zone, which is normally set with it.
const POSTGRES_ZONE: &str = "SELECT quote_literal(coalesce((SELECT substr(setting, 10) \
    FROM pg_db_role_setting, unnest(setconfig) AS setting WHERE setting ILIKE 'timezone=%' \
    AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) \
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
    ORDER BY setrole DESC, setdatabase DESC LIMIT 1), current_setting('log_timezone')))";

/// A MySQL server's other databases are other applications', so only those that the user names are read.
fn mysql(settings: &Settings) -> Queries {
    let named = settings
        .named_schemas()
        .filter(|name| !["mysql", "sys", "information_schema", "performance_schema"].contains(&&*name.to_lowercase()));
    let others: String = named.map(|name| format!(", CONVERT({} USING utf8mb4)", Dialect::MySql.text(name))).collect();
    let from = |table: &str| format!("FROM information_schema.{table} t WHERE t.table_schema IN (DATABASE(){others})");
    Queries {
        tables: format!(
            "SELECT table_schema, table_name, table_schema = DATABASE(), table_type = 'VIEW', \
             IF(table_type = 'VIEW', '', table_comment), IF(table_type = 'VIEW', (SELECT NULLIF(view_definition, '') \
             FROM information_schema.views v WHERE v.table_schema = t.table_schema AND v.table_name = t.table_name \
             AND NOT EXISTS (SELECT 1 FROM information_schema.schemata s WHERE s.schema_name <> v.table_schema \
             AND INSTR(v.view_definition, CONCAT('`', s.schema_name, '`.')))), ''), 0, engine \
             {} AND table_type <> 'SEQUENCE' ORDER BY 3 DESC, 1, 2",
            from("tables")
        ),
        columns: format!(
            "SELECT table_schema, table_name, column_name, column_type, is_nullable = 'NO', column_comment, '', \
             IF(extra LIKE '%VIRTUAL%', '', data_type), collation_name {} ORDER BY ordinal_position",
            from("columns")
        ),
        keys: format!(
            "SELECT table_schema, table_name, constraint_name, column_name, referenced_table_schema, \
             referenced_table_name, referenced_column_name {} AND (constraint_name = 'PRIMARY' OR \
             referenced_table_name IS NOT NULL) ORDER BY 1, 2, 3, ordinal_position",
            from("key_column_usage")
        ),
    }
}

pub async fn fetch(database: &Database, sql: &str) -> Result<Vec<Vec<Datum>>> {
    database.run(sql, LIMITS, None).await.map(|rows| rows.rows).map_err(|error| match error {
        Error::QueryFailed(cause) | Error::QueryRefused(cause) => Error::Store(format!(
            "the schema of {} cannot be read: {cause}; check the URL and the role",
            database.address
        )),
        other => other,
    })
}

pub async fn everything(database: &Database, settings: &Settings) -> Result<Catalogue> {
    let dialect = database.address.dialect();
    let queries = match dialect {
        Dialect::Sqlite => sqlite(),
        Dialect::Postgres => postgres(),
        Dialect::MySql => mysql(settings),
    };
    let table = |row: Vec<Datum>| Table {
        schema: row[0].text(),
        name: row[1].text(),
        is_on_path: row[2].is_true(),
        is_view: row[3].is_true(),
        comment: row[4].text(),
        sources: (row[5] != Datum::Null).then(|| row[5].text()),
        is_partition: row.get(6).is_some_and(Datum::is_true),
        engine: row.get(7).map(Datum::text).unwrap_or_default(),
        ..Table::default()
    };
    let mut tables: Vec<_> = fetch(database, &queries.tables).await?.into_iter().map(table).collect();
    let places: HashMap<_, _> =
        tables.iter().zip(0..).map(|(table, index)| ((table.schema.clone(), table.name.clone()), index)).collect();
    let place = |row: &[Datum]| places.get(&(row[0].text(), row[1].text())).copied();

    let mut columns = fetch(database, &queries.columns).await?;
    // Views are read one at a time, since one over a dropped table, or a virtual table without its module, cannot be
    // read.
    for view in tables.iter().filter(|table| table.is_view && dialect == Dialect::Sqlite) {
        let one = sqlite_columns(&format!("(SELECT {} AS name, NULL AS sql) m", dialect.text(&view.name)));
        columns.extend(fetch(database, &one).await.unwrap_or_default());
    }
    for (index, row) in columns.iter().filter_map(|row| Some((place(row)?, row))) {
        let table: &mut Table = &mut tables[index];
        let (name, kind, is_required) = (row[2].text(), row[3].text(), row[4].is_true());
        let [comment, values, stored_type, collation] = [5, 6, 7, 8].map(|at| row[at].text());
        let stored_type = if table.is_view && dialect == Dialect::MySql { String::new() } else { stored_type };
        table.columns.push(Column { name, kind, is_required, comment, values, stored_type, collation });
    }
    for key in fetch(database, &queries.keys).await?.chunk_by(|a, b| a[..3] == b[..3]) {
        let Some(table) = place(&key[0]).map(|index| &mut tables[index]) else { continue };
        let names = |at: usize| key.iter().map(|row| row[at].text()).filter(|name| !name.is_empty()).collect();
        match &key[0][5] {
            Datum::Null => table.primary_key = names(3),
            target => {
                let target = [key[0][4].text(), target.text()];
                table.references.push(Reference { columns: names(3), target, target_columns: names(6) });
            }
        }
    }
    tables.retain(|table| !table.columns.is_empty());

    if let Address::Postgres(postgres) = &database.address {
        let asked = postgres.time_zone.as_ref().map(|zone| format!("SELECT quote_literal({})", dialect.text(zone)));
        fetch(database, asked.as_deref().unwrap_or(POSTGRES_ZONE))
            .await?
            .iter()
            .for_each(|row| database.set_zone(row[0].text()));
    }
    let functions = if dialect == Dialect::Postgres { fetch(database, POSTGRES_FUNCTIONS).await? } else { Vec::new() };
    let functions = functions.iter().map(|row| (row[0].text(), row[1].is_true())).collect();
    Ok(Catalogue::new(dialect, quoting(database).await?, tables, functions, function_owners(database).await?))
}

async fn function_owners(database: &Database) -> Result<HashMap<String, Vec<String>>> {
    let mut owners = HashMap::<_, Vec<_>>::new();
    if database.address.dialect() == Dialect::Postgres {
        for row in fetch(database, POSTGRES_EXTENSION_FUNCTIONS).await? {
            let qualified = format!("{}.{}", row[1].text(), row[0].text());
            for name in row[2].is_true().then(|| row[0].text()).into_iter().chain([qualified]) {
                owners.entry(name).or_default().push(row[3].text());
            }
        }
    }
    Ok(owners)
}

async fn quoting(database: &Database) -> Result<Quoting> {
    let setting =
        async |sql| fetch(database, sql).await.map(|rows| rows.concat().iter().map(Datum::text).collect::<String>());
    Ok(match database.address.dialect() {
        Dialect::Sqlite => Quoting::default(),
        Dialect::Postgres => {
            let conforms = setting("SELECT current_setting('standard_conforming_strings')").await?;
            Quoting { nonconforming_strings: conforms == "off", ..Quoting::default() }
        }
        Dialect::MySql => Quoting::of_sql_mode(database.keep_sql_mode(setting("SELECT @@sql_mode").await?)),
    })
}
