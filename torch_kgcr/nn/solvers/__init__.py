"""Query solvers: ``solver(queries)`` scores every entity as an answer."""
