"""The examples that `tickbook up --demo` schedules."""
