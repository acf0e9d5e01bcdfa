"""PostgreSQL: all the SQL, one module for each group of tables."""
