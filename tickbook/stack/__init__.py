"""The embedded stack: the servers that `tickbook up` installs, starts and watches."""
