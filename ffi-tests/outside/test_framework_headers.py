"""The structs and constants of TensorFlow's and PJRT's plugin ABIs, compiled against TensorFlow's real headers."""

import re

import support
from support import ROOT

HEADERS = """
#include <cstddef>
#include "tensorflow/c/experimental/pluggable_profiler/pluggable_profiler.h"
#include "xla/pjrt/c/pjrt_c_api_profiler_extension.h"
"""
SOURCE = "".join(path.read_text() for path in (ROOT / "src/ffi/frameworks").glob("*.rs"))
STRUCTS = {
    name: re.findall(r"^    (?:r#)?(\w+): (.+),$", body, re.MULTILINE)
    for name, body in re.findall(r"#\[repr\(C\)\]\n(?:#[^\n]*\n)*struct (\w+) \{\n(.*?)\n\}", SOURCE, re.DOTALL)
}
STRUCTS |= {f"PLUGIN_Profiler_{name}_Args": STRUCTS["PLUGIN_Profiler_Start_Args"] for name in ("Stop", "Destroy")}


def layout(struct: str) -> tuple[list[tuple[str, int, int]], int]:
    """Each field's name, offset and size, as repr(C) has them, and the size of the whole."""
    fields, end = [], 0
    for name, kind in STRUCTS[struct]:
        size = layout(kind)[1] if kind in STRUCTS else 4 if kind == "i32" else 8
        end += -end % min(size, 8)
        fields.append((name, end, size))
        end += size
    return fields, end + -end % 8


def test_each_field_and_constant_is_as_the_headers_have_it(tmp_path):
    assert len(STRUCTS) == SOURCE.count("#[repr(C)]") + 2
    checks = []
    for struct in STRUCTS:
        fields, size = layout(struct)
        checks += [f"offsetof({struct}, {name}) == {at} && sizeof({struct}::{name}) == {n}" for name, at, n in fields]
        checks += [f"sizeof({struct}) {'>' if struct == 'PJRT_Api' else '=='} {size}"]
    for ours, theirs in {"MAJOR_VERSION": "TP_MAJOR", "PROFILER_EXTENSION": "PJRT_Extension_Type_Profiler"}.items():
        checks.append(f"{theirs} == " + re.search(rf"const {ours}: i32 = (\d+);", SOURCE)[1])
    (tmp_path / "check.cpp").write_text(HEADERS + "".join(f"static_assert({check});\n" for check in checks))
    (include,) = support.installed("tensorflow").glob("lib/python*/site-packages/tensorflow/include")
    assert support.compile_c(tmp_path / "check.cpp", tmp_path / "o", "-c", f"-isystem{include}", cuda=None).exists()
