-- A database after three --skip-loaded runs of a release with version 1 of the history, from pg_dump.
-- The third run failed halfway. The sources lay under /data.
CREATE SCHEMA ybload;
CREATE TABLE public.t (
    a integer,
    CONSTRAINT c CHECK ((a <> 12))
);
CREATE TABLE ybload.file_rows (
    load_id bigint NOT NULL,
    source text NOT NULL,
    first_row bigint NOT NULL,
    last_row bigint
);
CREATE TABLE ybload.files (
    load_id bigint NOT NULL,
    source text NOT NULL,
    table_id regclass,
    size bigint,
    stamp text NOT NULL,
    sha256 text,
    entry bigint NOT NULL
);
ALTER TABLE ybload.files ALTER COLUMN entry ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ybload.files_entry_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ybload.load_records (
    id bigint NOT NULL,
    label text,
    table_name text NOT NULL,
    user_name text DEFAULT SESSION_USER NOT NULL,
    state text DEFAULT 'running'::text NOT NULL,
    progress double precision,
    rows_scanned bigint DEFAULT 0 NOT NULL,
    rows_bad bigint DEFAULT 0 NOT NULL,
    rows_loaded bigint DEFAULT 0 NOT NULL,
    rows_skipped bigint DEFAULT 0 NOT NULL,
    bytes_read bigint DEFAULT 0 NOT NULL,
    bytes_written bigint DEFAULT 0 NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    finished_at timestamp with time zone,
    error text,
    bad_row_file text,
    handed_over_at timestamp with time zone DEFAULT now() NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL
);
ALTER TABLE ybload.load_records ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ybload.load_records_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE VIEW ybload.loads AS
 SELECT load_records.id,
    load_records.label,
    load_records.table_name,
    load_records.user_name,
        CASE
            WHEN (load_records.state <> 'running'::text) THEN load_records.state
            WHEN (load_records.handed_over_at > (clock_timestamp() - '00:00:01'::interval)) THEN 'running'::text
            WHEN (EXISTS ( SELECT 1
               FROM pg_locks
              WHERE ((pg_locks.locktype = 'advisory'::text) AND (pg_locks.classid = (2036465669)::oid) AND ((pg_locks.objid)::bigint = (load_records.id & (2147483647)::bigint)) AND (pg_locks.objsubid = 2) AND (pg_locks.database = ( SELECT pg_database.oid
                       FROM pg_database
                      WHERE (pg_database.datname = current_database())))))) THEN 'running'::text
            ELSE 'killed'::text
        END AS state,
    load_records.progress,
    load_records.rows_scanned,
    load_records.rows_bad,
    load_records.rows_loaded,
    load_records.rows_skipped,
    load_records.bytes_read,
    load_records.bytes_written,
    load_records.started_at,
    load_records.finished_at,
    load_records.error,
    load_records.bad_row_file
   FROM ybload.load_records;
CREATE TABLE ybload.version (
    version integer
);
INSERT INTO public.t VALUES (1);
INSERT INTO public.t VALUES (2);
INSERT INTO public.t VALUES (3);
INSERT INTO public.t VALUES (10);
INSERT INTO public.t VALUES (11);
INSERT INTO ybload.file_rows VALUES (1, '/data/in/a.csv', 1, NULL);
INSERT INTO ybload.file_rows VALUES (1, '/data/in/empty.csv', 1, NULL);
INSERT INTO ybload.file_rows VALUES (1, '/data/linked/b.csv', 1, NULL);
INSERT INTO ybload.file_rows VALUES (1, '/data/latest.csv', 1, NULL);
INSERT INTO ybload.file_rows VALUES (2, '/data/in/header.csv', 1, NULL);
INSERT INTO ybload.file_rows VALUES (3, '/data/in/half.csv', 1, 3);
INSERT INTO ybload.files OVERRIDING SYSTEM VALUE VALUES (1, '/data/in/a.csv', 'public.t', 4, '4:1798909395238604264:1798909395238604264', '309b0e45a73d3fc5325e2b6ed0a01ef8b9cde6b05a5633c1f893f970d52bfddc', 1);
INSERT INTO ybload.files OVERRIDING SYSTEM VALUE VALUES (1, '/data/in/empty.csv', 'public.t', 0, '0:1798909395238604264:1798909395238604264', 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 2);
INSERT INTO ybload.files OVERRIDING SYSTEM VALUE VALUES (1, '/data/linked/b.csv', 'public.t', 4, '4:1798909395238872837:1798909395238872837', 'fa39ab7bea456781477b3697b4380ea256af38b0fe75aa3b0d477fc74be511be', 3);
INSERT INTO ybload.files OVERRIDING SYSTEM VALUE VALUES (1, '/data/latest.csv', 'public.t', 4, '4:1798909395238932850:1798909395238932850', '0f6d024837342a8b991551454c75ef87aaa7657c4d7fb278c0a7b2f455a2bce3', 4);
INSERT INTO ybload.files OVERRIDING SYSTEM VALUE VALUES (2, '/data/in/header.csv', 'public.t', 2, '2:1798909395238733616:1798909395238733616', '87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7', 5);
INSERT INTO ybload.files OVERRIDING SYSTEM VALUE VALUES (3, '/data/in/half.csv', 'public.t', 14, '14:1798909395238812203:1798909395238812203', 'f46c872949c5c95fa672313bc84381c6082facfd7c3914f6bccb70cf2ec7258d', 6);
INSERT INTO ybload.load_records OVERRIDING SYSTEM VALUE VALUES (1, NULL, 't', 'postgres', 'succeeded', 1, 3, 0, 3, 0, 12, 30, '2027-01-02 17:03:16.914129+00', '2027-01-02 17:03:17.10327+00', NULL, NULL, '2027-01-02 17:03:17.103414+00', false);
INSERT INTO ybload.load_records OVERRIDING SYSTEM VALUE VALUES (2, NULL, 't', 'postgres', 'succeeded', 1, 0, 0, 0, 0, 0, 0, '2027-01-02 17:03:17.712024+00', '2027-01-02 17:03:17.904056+00', NULL, NULL, '2027-01-02 17:03:17.904248+00', false);
INSERT INTO ybload.load_records OVERRIDING SYSTEM VALUE VALUES (3, NULL, 't', 'postgres', 'partial', 0.5, 4, 1, 2, 0, 14, 40, '2027-01-02 17:03:18.463705+00', '2027-01-02 17:03:18.626888+00', '1 bad row(s), more than --max-bad-rows 0 allows. The load is partly committed
Fix the rows or the table, or raise --max-bad-rows to set them aside and load the rest.
These rows are committed, apart from any bad ones:
   /data/in/half.csv:1-3
To finish, run the same command again', '/data/in/half.csv.20270102170318.bad', '2027-01-02 17:03:18.602827+00', false);
INSERT INTO ybload.version VALUES (1);
SELECT pg_catalog.setval('ybload.files_entry_seq', 6, true);
SELECT pg_catalog.setval('ybload.load_records_id_seq', 3, true);
ALTER TABLE ONLY ybload.file_rows
    ADD CONSTRAINT file_rows_pkey PRIMARY KEY (load_id, source, first_row);
ALTER TABLE ONLY ybload.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (load_id, source);
ALTER TABLE ONLY ybload.load_records
    ADD CONSTRAINT load_records_pkey PRIMARY KEY (id);
CREATE INDEX files_table_id_entry_idx ON ybload.files USING btree (table_id, entry);
