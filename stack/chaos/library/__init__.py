"""`./dev chaos --library`: the library alone, in a project that has nothing but its wheel."""
