"""The operations. Each is a route, and a plain function that the console calls."""
