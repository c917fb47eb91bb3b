"""Reads a RunMetadata with TensorFlow's own classes, and prints it and what TensorFlow's Timeline draws, as JSON."""

import json
import sys
from pathlib import Path

from google.protobuf import json_format
from tensorflow.core.protobuf.config_pb2 import RunMetadata
from tensorflow.python.client.timeline import Timeline

metadata = RunMetadata.FromString(Path(sys.argv[1]).read_bytes())
size = metadata.ByteSize()
metadata.DiscardUnknownFields()
assert metadata.ByteSize() == size, "it has fields that TensorFlow does not know"

step = json_format.MessageToDict(metadata.step_stats, preserving_proto_field_name=True)
analysis = Timeline(metadata.step_stats).analyze_step_stats(show_memory=True)
result = {
    "devices": {device["device"]: device["node_stats"] for device in step["dev_stats"]},
    "drawn": json.loads(analysis.chrome_trace.format_to_string())["traceEvents"],
    "peaks": {allocator: peak.num_bytes for allocator, peak in analysis.allocator_maximums.items()},
}
json.dump(result, sys.stdout)
