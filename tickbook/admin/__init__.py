"""The operator's commands, which work on the home and the database instead of through the API."""
