-- The days of the ledger that are over. A sheet is the rows with one day, tenant and source: see ledger.SheetID.
CREATE TABLE runnel_usage (
    day                     {{.Key}} NOT NULL, -- YYYY-MM-DD
    tenant                  {{.Key}} NOT NULL,
    source                  {{.Key}} NOT NULL,
    end_user                {{.Key}} NOT NULL,
    agent                   {{.Key}} NOT NULL,
    model                   {{.Key}} NOT NULL,
    runs                    BIGINT NOT NULL,
    model_calls             BIGINT NOT NULL,
    input_tokens            BIGINT NOT NULL,
    output_tokens           BIGINT NOT NULL,
    cost_nano_usd           BIGINT NOT NULL,
    cache_read_tokens       BIGINT NOT NULL,
    cache_write_tokens      BIGINT NOT NULL,
    reasoning_tokens        BIGINT NOT NULL,
    estimated_calls         BIGINT NOT NULL,
    estimated_input_tokens  BIGINT NOT NULL,
    estimated_output_tokens BIGINT NOT NULL,
    estimated_cost_nano_usd BIGINT NOT NULL,
    PRIMARY KEY (day, tenant, source, end_user, agent, model)
) {{.SmallRows}};

CREATE INDEX runnel_usage_by_user ON runnel_usage (tenant, end_user, day);

-- How often a tenant's usage has been written: see DB.SaveSheet.
CREATE TABLE runnel_usage_revisions (
    tenant   {{.Key}} NOT NULL PRIMARY KEY,
    revision BIGINT NOT NULL
) {{.SmallRows}};
