acme:
  target: warehouse
  outputs:
    warehouse:
      type: duckdb
      path: "{{ env_var('WAREHOUSE') }}"
