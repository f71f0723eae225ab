-- runnel_usage added up over its end users, so that a report which names none takes no longer for many of them.
CREATE TABLE runnel_usage_totals (
    day                     {{.Key}} NOT NULL,
    tenant                  {{.Key}} NOT NULL,
    source                  {{.Key}} NOT NULL,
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
    failed_runs             BIGINT NOT NULL,
    PRIMARY KEY (day, tenant, source, agent, model)
) {{.SmallRows}};

INSERT INTO runnel_usage_totals
SELECT day, tenant, source, agent, model,
    sum(runs), sum(model_calls), sum(input_tokens), sum(output_tokens), sum(cost_nano_usd),
    sum(cache_read_tokens), sum(cache_write_tokens), sum(reasoning_tokens),
    sum(estimated_calls), sum(estimated_input_tokens), sum(estimated_output_tokens), sum(estimated_cost_nano_usd),
    sum(failed_runs)
FROM runnel_usage GROUP BY day, tenant, source, agent, model;
