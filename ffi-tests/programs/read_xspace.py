"""Reads an XSpace with TensorFlow's own classes, and prints each plane's events as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace


def value(plane: Any, stat: Any) -> Any:
    kind = stat.WhichOneof("value")
    return plane.stat_metadata[stat.ref_value].name if kind == "ref_value" else getattr(stat, kind)


space = XSpace.FromString(Path(sys.argv[1]).read_bytes())
size = space.ByteSize()
space.DiscardUnknownFields()
assert space.ByteSize() == size, "it has fields that TensorFlow does not know"

planes = {
    plane.name: [
        {
            "name": plane.event_metadata[event.metadata_id].name,
            "line": line.name,
            "start_ns": line.timestamp_ns + event.offset_ps // 1000,
            "duration_ns": event.duration_ps // 1000,
        }
        | {plane.stat_metadata[stat.metadata_id].name: value(plane, stat) for stat in event.stats}
        for line in plane.lines
        for event in line.events
    ]
    for plane in space.planes
}
json.dump(planes, sys.stdout)
