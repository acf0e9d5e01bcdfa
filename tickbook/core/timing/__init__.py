"""When a schedule ticks: cron expressions, intervals, time zones and previews."""
