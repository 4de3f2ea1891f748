"""The work behind `ndfuse bench`.

`suites` holds the programs and `libraries` the ways to run one. `race` and `cold` send requests
through `child` to a `worker` process, which answers with `measure`. `report` prints the outcome.
"""
