//! The functions that a query may call: those that compute only from their arguments and the clock.

use sqlparser::ast::ObjectName;

use crate::{
    database::Dialect,
    retriever::{catalogue::Catalogue, words::has_word},
};

const COMMON: &str = "abs acos asin atan atan2 avg ceil ceiling char coalesce concat concat_ws cos count cume_dist \
    current_date current_time current_timestamp date degrees dense_rank exp first_value floor lag last_value lead \
    length ln log log10 lower ltrim max min mod nth_value ntile nullif percent_rank pi pow power radians rank replace \
    round row_number rtrim sign sin sqrt substr substring sum tan time trim upper format octet_length json_array \
    json_object sinh cosh tanh asinh acosh atanh";

const SQLITE: &str = "datetime glob group_concat hex if ifnull iif instr json json_array_length json_each json_extract \
    json_group_array json_group_object json_quote json_tree json_type json_valid julianday like log2 printf quote \
    random strftime string_agg timediff total trunc typeof unhex unicode unixepoch bm25 highlight snippet matchinfo \
    offsets likely unlikely json_insert json_patch json_remove json_replace json_set";

const SERVERS: &str = "any_value ascii bit_and bit_length bit_or bit_xor char_length character_length cot greatest \
    grouping json_arrayagg json_objectagg json_query json_value least left localtime localtimestamp lpad md5 median \
    now percentile_cont percentile_disc regexp_instr regexp_like regexp_replace regexp_substr repeat reverse right row \
    rpad stddev stddev_pop stddev_samp timestamp to_char var_pop var_samp variance all any some";

const POSTGRES: &str = "age array array_agg array_append array_cat array_dims array_length array_lower array_ndims \
    array_position array_positions array_prepend array_remove array_replace array_to_json array_to_string array_upper \
    bool_and bool_or btrim cardinality cbrt chr clock_timestamp corr covar_pop covar_samp cube date_bin date_part \
    date_trunc daterange decode div encode every float8 gcd generate_series generate_subscripts initcap int4range \
    int8range isempty isfinite json_agg json_array_elements json_array_elements_text json_array_length \
    json_build_array json_build_object json_each json_each_text json_extract_path json_extract_path_text \
    json_object_agg json_object_keys json_typeof jsonb_agg jsonb_array_elements jsonb_array_elements_text \
    jsonb_array_length jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text jsonb_exists jsonb_extract_path \
    jsonb_extract_path_text jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_query \
    jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_strip_nulls jsonb_to_record jsonb_to_recordset \
    jsonb_typeof justify_days justify_hours justify_interval lcm make_date make_interval make_time make_timestamp \
    make_timestamptz mode num_nonnulls num_nulls numrange phraseto_tsquery plainto_tsquery random regexp_count \
    regexp_match regexp_matches regexp_split_to_array regexp_split_to_table regr_intercept regr_r2 regr_slope rollup \
    row_to_json scale split_part starts_with statement_timestamp string_agg string_to_array string_to_table strpos \
    text timezone to_date to_hex to_json to_jsonb to_number to_timestamp to_tsquery to_tsvector transaction_timestamp \
    translate trim_scale trunc ts_rank tsrange tstzrange unnest websearch_to_tsquery width_bucket array_fill bool \
    convert_from cosd enum_range factorial float4 host int2 int4 int8 json_strip_nulls jsonb_contains jsonb_path_match \
    jsonb_set lower_inf name normalize pg_typeof point quote_ident quote_literal range_agg regr_avgx regr_avgy \
    regr_count regr_sxx regr_sxy regr_syy setweight sha256 sind tand timestamptz trim_array ts_headline ts_rank_cd \
    upper_inf array_to_tsvector json_to_tsvector jsonb_to_tsvector numnode querytree strip ts_delete ts_filter \
    tsquery_phrase tsvector_to_array";

const MYSQL: &str = "adddate addtime bin bin_to_uuid conv convert_tz crc32 curdate curtime date_add date_format \
    date_sub datediff day dayname dayofmonth dayofweek dayofyear elt field find_in_set from_days from_unixtime \
    group_concat hex hour if ifnull instr isnull json_contains json_contains_path json_extract json_keys json_length \
    json_overlaps json_quote json_search json_type json_unquote json_valid last_day lcase locate log2 makedate \
    maketime microsecond mid minute month monthname ord period_add period_diff quarter rand sec_to_time second sha1 \
    sha2 soundex space std str_to_date strcmp subdate substring_index subtime sysdate time_format time_to_sec timediff \
    timestampadd timestampdiff to_days to_seconds truncate ucase unhex unix_timestamp utc_date utc_time utc_timestamp \
    uuid_to_bin week weekday weekofyear year yearweek add_months bit_count from_base64 get_format inet_aton inet_ntoa \
    insert json_depth json_exists json_merge_patch json_pretty json_remove json_set make_set nvl oct quote rollup sha \
    st_distance_sphere st_x st_y to_base64";

/// PostgreSQL's usual extensions, each with those of its functions that only compute.
const EXTENSIONS: &[(&str, &str)] = &[
    ("citext", "citext"),
    (
        "cube",
        "cube_dim cube_distance cube_enlarge cube_inter cube_is_point cube_ll_coord cube_subset cube_union \
         cube_ur_coord",
    ),
    ("earthdistance", "earth earth_box earth_distance gc_to_sec geo_distance latitude ll_to_earth longitude sec_to_gc"),
    (
        "fuzzystrmatch",
        "daitch_mokotoff difference dmetaphone dmetaphone_alt levenshtein levenshtein_less_equal metaphone soundex",
    ),
    (
        "hstore",
        "akeys avals defined delete each exist exists_all exists_any hstore hstore_to_array hstore_to_json \
         hstore_to_json_loose hstore_to_jsonb hstore_to_jsonb_loose hstore_to_matrix skeys slice svals",
    ),
    ("intarray", "icount idx intset sort sort_asc sort_desc subarray uniq"),
    ("ltree", "index lca ltree2text nlevel subltree subpath text2ltree"),
    ("pg_trgm", "show_trgm similarity strict_word_similarity word_similarity"),
    ("pgcrypto", "digest hmac"),
    (
        "postgis",
        "box2d geography geometry geometrytype st_area st_asbinary st_asewkt st_asgeojson st_astext st_azimuth \
         st_boundary st_buffer st_centroid st_closestpoint st_collect st_contains st_containsproperly st_convexhull \
         st_coveredby st_covers st_crosses st_difference st_dimension st_disjoint st_distance st_distancesphere \
         st_distancespheroid st_dump st_dumppoints st_dwithin st_endpoint st_envelope st_equals st_expand st_extent \
         st_geogfromtext st_geographyfromtext st_geohash st_geometryn st_geometrytype st_geomfromewkt \
         st_geomfromgeojson st_geomfromtext st_geomfromwkb st_intersection st_intersects st_isempty st_isvalid \
         st_length st_makeenvelope st_makeline st_makepoint st_makepolygon st_makevalid st_multi st_npoints \
         st_numgeometries st_overlaps st_perimeter st_point st_pointn st_pointonsurface st_setsrid st_simplify st_srid \
         st_startpoint st_touches st_transform st_union st_within st_x st_xmax st_xmin st_y st_ymax st_ymin st_z",
    ),
    ("tsm_system_rows", "system_rows"),
    ("unaccent", "unaccent"),
    ("uuid-ossp", "uuid_generate_v3 uuid_generate_v5 uuid_nil uuid_ns_dns uuid_ns_oid uuid_ns_url uuid_ns_x500"),
    (
        "vector",
        "binary_quantize cosine_distance hamming_distance inner_product jaccard_distance l1_distance l2_distance \
         l2_norm l2_normalize subvector vector_dims vector_norm",
    ),
];

/// The functions of the lists above that combine rows.
const AGGREGATES: &str = "any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop \
    covar_samp every group_concat json_agg json_arrayagg json_group_array json_group_object json_object_agg \
    json_objectagg jsonb_agg jsonb_object_agg max median min mode percentile_cont percentile_disc range_agg std stddev \
    stddev_pop stddev_samp string_agg sum total var_pop var_samp variance";

/// Whether the function is known not to be an aggregate.
pub fn is_scalar(dialect: Dialect, name: &ObjectName) -> bool {
    let name = name.to_string().to_lowercase();
    is_built_in(dialect, &name) && !has_word(AGGREGATES, &name) && !name.starts_with("regr_")
}

/// Whether every function that `name` or `schema.name` can mean in this database is a listed one of an extension.
pub fn is_from_extension(catalogue: &Catalogue, name: &str) -> bool {
    let plain = name.rsplit('.').next().unwrap_or(name);
    let lists_it =
        |owner: &String| EXTENSIONS.iter().any(|(extension, list)| extension == owner && has_word(list, plain));
    catalogue.function_owners.get(name).is_some_and(|owners| owners.iter().all(lists_it))
}

pub fn is_built_in(dialect: Dialect, name: &str) -> bool {
    let lists = match dialect {
        Dialect::Sqlite => [COMMON, SQLITE, ""],
        Dialect::Postgres => [COMMON, SERVERS, POSTGRES],
        Dialect::MySql => [COMMON, SERVERS, MYSQL],
    };
    lists.iter().any(|list| has_word(list, name))
}
