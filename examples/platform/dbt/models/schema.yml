sources:
  - name: warehouse
    schema: main
    tables:
      - name: hourly_sales

models:
  - name: daily_sales
    columns:
      - name: day
        data_tests: [unique, not_null]
