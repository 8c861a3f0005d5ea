"""The child process that runs Vela. It is run as a script, so that it starts without importing Glassrun.

Vela's debug database ties each layer to an operator of the file. Vela would write all of it as XML, which can take
tens of megabytes and does not escape tensors' names. This writes the three tables that are needed as JSON instead.
Vela has no public way to reach them, so requirements.txt allows only the versions in which this patch was tested.
"""

import json
import os
import sys
import traceback
from itertools import groupby
from pathlib import Path
from typing import Any

from ethosu.vela import stats_writer, vela

REFUSAL_STATUS = 65


def write_tables(database: Any) -> None:
    tables = database.tables

    def rows(name: str) -> list[dict[str, str]]:
        header = tables[name].header if name in tables else None
        return [dict(zip(header, row, strict=True)) for row in tables[name].data] if header else []

    # One operator can become tens of thousands of equal layers.
    runs = groupby(rows("perf"), lambda row: (row["source_id"], row["operator"], row["name"]))
    layers = [(*key, sum(int(row["op_cycles"]) for row in run)) for key, run in runs]
    Path("tables.json").write_text(
        json.dumps({"sources": rows("source"), "layers": layers, "tensors": rows("tensors")})
    )


if __name__ == "__main__":
    databases: list[Any] = []
    stats_writer.write_regor_db = lambda database, _: databases.append(database)
    try:
        refused = vela.main([*sys.argv[1:], "--enable-debug-db"])
    except (OSError, MemoryError):  # these say nothing about the model
        raise
    except Exception:
        traceback.print_exc()
        refused = True
    if refused:
        sys.exit(REFUSAL_STATUS)
    if not databases:
        sys.exit("this version no longer writes its tables as Glassrun expects")
    write_tables(databases[0])
    sys.stdout.flush()
    os._exit(0)  # freeing a large database would take another second
