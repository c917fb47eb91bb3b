"""Prints as JSON the rows that DuckDB gives for each statement: query_in_duckdb.py FOLDER STATEMENT..."""

import json
import os
import sys

import duckdb

os.chdir(sys.argv[1])
database = duckdb.connect(config={"autoinstall_known_extensions": False})
answers = []
for statement in sys.argv[2:]:
    names = [column[0] for column in database.execute(statement).description]
    answers.append([dict(zip(names, row, strict=True)) for row in database.fetchall()])
print(json.dumps(answers))
