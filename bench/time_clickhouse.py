"""Runs one SQL statement in embedded ClickHouse, and prints the seconds it took, then its result as CSV."""

import sys
import time

import chdb


def main(sql: str) -> None:
    connection = chdb.connect()
    connection.query("SELECT 1")  # Leaves the engine's start-up off the clock.
    started = time.perf_counter()
    result = connection.query(sql, "CSV")
    print(time.perf_counter() - started)
    print(result, end="")


if __name__ == "__main__":
    main(sys.argv[1])
