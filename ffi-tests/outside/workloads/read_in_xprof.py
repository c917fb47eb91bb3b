"""Prints, for each XSpace that is named, what XProf's trace viewer, kernel statistics and memory profile get."""

import json
import sys

from xprof.convert.raw_to_tool_data import xspace_to_tool_data


def tool(path, name):
    data, _ = xspace_to_tool_data([path], name, {"use_saved_result": False})
    return json.loads(data)


def rows(table):
    columns = [column["id"] for column in table["cols"]]
    return [dict(zip(columns, (cell["v"] for cell in row["c"]), strict=True)) for row in table.get("rows", [])]


def slices(events):
    def names(kind):
        return {(row["pid"], row.get("tid")): row["args"]["name"] for row in events if row.get("name") == kind}

    planes, lines = names("process_name"), names("thread_name")
    return [
        event | {"plane": planes[event["pid"], None], "line": lines[event["pid"], event["tid"]]}
        for event in events
        if event.get("ph") == "X"
    ]


views = [
    {
        "slices": slices(tool(path, "trace_viewer")["traceEvents"]),
        "kernels": rows(tool(path, "kernel_stats")),
        "memory": tool(path, "memory_profile").get("memoryProfilePerAllocator", {}),
    }
    for path in sys.argv[1:]
]
json.dump(views, sys.stdout)
