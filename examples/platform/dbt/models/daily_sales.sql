-- Each run replaces one day's row.
{{ config(materialized="incremental", incremental_strategy="delete+insert", unique_key="day") }}

select hour::date as day, sum(orders) as orders, sum(net_cents) as net_cents
from {{ source("warehouse", "hourly_sales") }}
where hour::date = '{{ var("day") }}'
group by 1
