project: {name: acme, root: .}
modules: [connectors/shop]

# A DuckDB file takes one writer at a time.
pools: {warehouse: 1}

x-warehouse: &warehouse {run_as: acme-etl, pool: warehouse, retries: 2}

schedules:
  - <<: *warehouse
    name: ingest
    cron: "*/5 * * * *"
    definition:
      command: shop.new_orders
      deliver: {run: [python, -m, acme.store]}

  - <<: *warehouse
    name: rollup
    cron: "@hourly"
    windows: whole
    after: [ingest]
    definition:
      run: [python, -m, acme.rollup, "${window_start}", "${window_end}"]

  - <<: *warehouse
    name: report
    cron: "@daily"
    windows: whole
    after: [rollup]
    definition:
      run: [dbt, build, --project-dir, dbt, --profiles-dir, dbt,
            --vars, "{day: '${window_start:%Y-%m-%d}'}"]
