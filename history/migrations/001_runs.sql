-- Times are microseconds since 1970, with 0 for none. Text is escaped (see text.go), with '' for none.

CREATE TABLE runnel_identity (
    id     TEXT   NOT NULL PRIMARY KEY,
    paired BIGINT NOT NULL
);

-- SQLite reads a row from its start, so the large columns come last, and the least used of them at the very end.
CREATE TABLE runnel_run_records (
    id                 {{.Key}} NOT NULL PRIMARY KEY,
    version            BIGINT NOT NULL,
    tenant             {{.Key}} NOT NULL,
    agent              {{.Key}} NOT NULL,
    end_user           {{.Key}} NOT NULL,
    session_id         {{.Key}} NOT NULL,
    batch_id           {{.Key}} NOT NULL,
    labels             TEXT NOT NULL,
    state              BIGINT NOT NULL,
    end_time           BIGINT NOT NULL,
    request            {{.Key}} NOT NULL,
    fingerprint        TEXT NOT NULL,
    retry_of           TEXT NOT NULL,
    retried_by         TEXT NOT NULL,
    plan               {{.Bytes}},
    create_time        BIGINT NOT NULL,
    end_reason         TEXT NOT NULL,
    input_tokens       BIGINT NOT NULL,
    output_tokens      BIGINT NOT NULL,
    cache_read_tokens  BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    reasoning_tokens   BIGINT NOT NULL,
    cost_usd           DOUBLE PRECISION NOT NULL,
    log_length         BIGINT NOT NULL,
    ends_size          BIGINT NOT NULL, -- the bytes in the first and last entries
    segment_end        BIGINT NOT NULL, -- the sequence of the last entry in first_segment
    error              TEXT NOT NULL,
    first_entry        {{.Bytes}},      -- with the input cut out
    last_entry         {{.Bytes}},      -- with the output cut out
    input              TEXT NOT NULL,
    output             TEXT NOT NULL,
    exchange           {{.Bytes}},
    first_segment      {{.Bytes}}       -- the entries between the first and the last, as far as they fit
);

-- A filter's column leads its index: see listing.query.
CREATE INDEX runnel_runs_by_tenant  ON runnel_run_records (tenant, id);
CREATE INDEX runnel_runs_by_agent   ON runnel_run_records (agent, tenant, id);
CREATE INDEX runnel_runs_by_state   ON runnel_run_records (state, tenant, id);
CREATE INDEX runnel_runs_by_user    ON runnel_run_records (end_user, tenant, id) WHERE end_user <> '';
CREATE INDEX runnel_runs_by_session ON runnel_run_records (session_id, tenant, id) WHERE session_id <> '';
CREATE INDEX runnel_runs_by_batch   ON runnel_run_records (batch_id, tenant, id) WHERE batch_id <> '';
CREATE INDEX runnel_runs_by_request ON runnel_run_records (request) WHERE request <> '';
CREATE INDEX runnel_runs_by_end     ON runnel_run_records (end_time) WHERE session_id = '' AND batch_id = '';

CREATE TABLE runnel_run_labels (
    run_id {{.Key}} NOT NULL,
    label  {{.Key}} NOT NULL, -- the key and the value: see labelText
    tenant {{.Key}} NOT NULL,
    PRIMARY KEY (run_id, label)
) {{.SmallRows}};
CREATE INDEX runnel_runs_by_label ON runnel_run_labels (label, tenant, run_id);

-- The segments of a long log that follow the first.
CREATE TABLE runnel_run_segments (
    run_id      {{.Key}} NOT NULL,
    segment_end BIGINT NOT NULL,
    segment     {{.Bytes}} NOT NULL,
    PRIMARY KEY (run_id, segment_end)
);

-- The payloads of batches are here too, each under a key in place of a run's ID: see payloadKey.
CREATE TABLE runnel_run_chunks (
    run_id {{.Key}} NOT NULL,
    name   {{.Key}} NOT NULL,
    data   {{.Bytes}},
    PRIMARY KEY (run_id, name)
);

CREATE TABLE runnel_plans (
    hash      {{.Bytes}} NOT NULL PRIMARY KEY,
    run_count BIGINT NOT NULL, -- the stored runs that have this plan
    use_time  BIGINT NOT NULL, -- when it was last saved, or its run_count changed
    content   {{.Bytes}}       -- NULL if its runs came first
);
CREATE INDEX runnel_unused_plans ON runnel_plans (use_time) WHERE run_count = 0;

CREATE TABLE runnel_sessions (
    id          {{.Key}} NOT NULL,
    tenant      {{.Key}} NOT NULL,
    version     BIGINT NOT NULL,
    end_user    {{.Key}} NOT NULL,
    update_time BIGINT NOT NULL,
    record      {{.Bytes}},
    run_ids     {{.Bytes}},
    PRIMARY KEY (id, tenant)
);
CREATE INDEX runnel_sessions_by_tenant ON runnel_sessions (tenant, id);
CREATE INDEX runnel_sessions_by_user   ON runnel_sessions (end_user, tenant, id) WHERE end_user <> '';
CREATE INDEX runnel_sessions_by_update ON runnel_sessions (update_time);

CREATE TABLE runnel_batches (
    id          {{.Key}} NOT NULL PRIMARY KEY,
    version     BIGINT NOT NULL,
    tenant      {{.Key}} NOT NULL,
    end_user    {{.Key}} NOT NULL,
    request     {{.Key}} NOT NULL,
    fingerprint TEXT NOT NULL,
    end_time    BIGINT NOT NULL,
    expire_time BIGINT NOT NULL,
    record      {{.Bytes}},
    spec        {{.Bytes}}
);
CREATE INDEX runnel_batches_by_tenant  ON runnel_batches (tenant, id);
CREATE INDEX runnel_batches_by_user    ON runnel_batches (end_user, tenant, id) WHERE end_user <> '';
CREATE INDEX runnel_batches_by_request ON runnel_batches (request) WHERE request <> '';
CREATE INDEX runnel_batches_by_expiry  ON runnel_batches (expire_time, end_time);

-- The IDs of a batch's items, in pages of itemsPerPage.
CREATE TABLE runnel_batch_items (
    batch_id {{.Key}} NOT NULL,
    page     BIGINT NOT NULL,
    run_ids  {{.Bytes}} NOT NULL,
    PRIMARY KEY (batch_id, page)
);

-- Recent deletions, which keep out the copies that were on their way.
CREATE TABLE runnel_deletions (
    digest     {{.Bytes}} NOT NULL PRIMARY KEY, -- of what was deleted, so that no end user's name stays behind
    version    BIGINT NOT NULL,
    apply_time BIGINT NOT NULL
) {{.SmallRows}};
CREATE INDEX runnel_deletions_by_version ON runnel_deletions (version);
CREATE INDEX runnel_deletions_by_time    ON runnel_deletions (apply_time);

{{if .Postgres}}
-- These are compressed already.
ALTER TABLE runnel_run_records ALTER exchange SET STORAGE EXTERNAL, ALTER first_segment SET STORAGE EXTERNAL;
ALTER TABLE runnel_run_segments ALTER segment SET STORAGE EXTERNAL;
ALTER TABLE runnel_run_chunks ALTER data SET STORAGE EXTERNAL;
{{end}}

-- Users rely on this view: see docs/sql.md.
CREATE VIEW runnel_runs AS
SELECT
    id,
    tenant,
    NULLIF(end_user, '') AS end_user,
    agent,
    NULLIF(session_id, '') AS session_id,
    NULLIF(batch_id, '') AS batch_id,
    CASE state WHEN 4 THEN 'succeeded' WHEN 5 THEN 'failed' WHEN 6 THEN 'cancelled' END AS state,
    NULLIF(end_reason, '') AS end_reason,
    NULLIF(error, '') AS error,
{{- if .Postgres}}
    labels::jsonb AS labels,
    to_timestamp(NULLIF(create_time, 0) / 1000 / 1000.0) AS create_time,
    to_timestamp(NULLIF(end_time, 0) / 1000 / 1000.0) AS end_time,
{{- else}}
    labels,
    strftime('%Y-%m-%d %H:%M:%f', NULLIF(create_time, 0) / 1000 / 1000.0, 'unixepoch') AS create_time,
    strftime('%Y-%m-%d %H:%M:%f', NULLIF(end_time, 0) / 1000 / 1000.0, 'unixepoch') AS end_time,
{{- end}}
    input,
    output,
    input_tokens,
    output_tokens,
    cache_read_tokens,
    cache_write_tokens,
    reasoning_tokens,
    cost_usd,
    NULLIF(retry_of, '') AS retry_of
FROM runnel_run_records;
