"""Measures Backstay beside its peers. Run `python -m bench --help` from the repository's root.

Every run is a fresh job. Contenders take turns, discard the same warm-up steps, and write the same
event log, from which one piece of code derives the figures for all of them. `rows` holds a module
for each row of the table, with its method and goal; `peers` holds the programs that the peers run.
"""
