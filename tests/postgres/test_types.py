from ybload.postgres.types import column_types


def types_of(db, *declared):
    db.run(f"CREATE TEMP TABLE probe ({', '.join(f'c{n} {sql}' for n, sql in enumerate(declared))})")
    pairs = db.rows(
        "SELECT atttypid, atttypmod FROM pg_attribute "
        "WHERE attrelid = 'probe'::regclass AND attnum > 0 ORDER BY attnum"
    )
    db.run("DROP TABLE probe")
    return column_types(db.connection, pairs)


def test_built_in_types(module_db):
    found = types_of(
        module_db, "int", "char(3)", "bit(3)", "int4range", "point", "int2vector", "box[]", "int"
    )
    assert [(column.kind, column.sql, column.typmod, column.input_sql) for column in found] == [
        ("int4", "integer", -1, "integer"),
        ("bpchar", "character(3)", 7, "bpchar"),
        ("bit", "bit(3)", 3, '"bit"'),
        ("int4range", "int4range", -1, "int4range"),
        ("point", "point", -1, "point"),
        ("int2vector", "int2vector", -1, "int2vector"),
        ("other", "box[]", -1, "box[]"),
        ("int4", "integer", -1, "integer"),
    ]
    assert column_types(module_db.connection, []) == []


def test_domains_are_looked_through_at_any_depth(module_db):
    module_db.run("CREATE DOMAIN code AS varchar(5); CREATE DOMAIN sku AS code; CREATE DOMAIN skus AS sku[]")
    scalar, array, sized = types_of(module_db, "sku", "skus", "varchar(2)[]")
    assert (scalar.kind, scalar.sql, scalar.typmod) == ("varchar", "sku", 9)
    assert scalar.oid == module_db.value("SELECT 'sku'::regtype::oid")
    assert (array.kind, array.sql, array.input_sql) == ("array", "skus", "character varying[]")
    assert array.element == scalar
    assert (sized.element.typmod, sized.element.sql) == (6, "character varying(2)")


def test_enums_have_their_labels_in_order(module_db):
    module_db.run("CREATE TYPE mood AS ENUM ('sad', 'a,\"b'); ALTER TYPE mood ADD VALUE 'ok' BEFORE 'sad'")
    scalar, array = types_of(module_db, "mood", "mood[]")
    assert (scalar.kind, scalar.labels) == ("enum", ("ok", "sad", 'a,"b'))
    assert array.element == scalar


def test_a_namesake_is_not_the_type(module_db):
    module_db.run("CREATE TYPE public.int4 AS (a text); CREATE TYPE vector AS (a text)")
    assert [column.kind for column in types_of(module_db, "public.int4", "vector")] == ["other", "other"]


def test_pgvector(vector_db):
    assert [(column.kind, column.typmod) for column in types_of(vector_db, "vector(3)")] == [("vector", 3)]
