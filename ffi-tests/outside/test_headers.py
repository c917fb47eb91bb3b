"""Every layout, constant, callback and signature that gputap relies on, compiled against NVIDIA's real headers."""

import re

import pytest
import sources
import support
from support import BUILD, ROOT, compile_c, run

VERSIONS = pytest.mark.parametrize("major", [12, 13])
SOURCE = {
    path.relative_to(ROOT / "src/cuda").as_posix(): path.read_text()
    for path in (ROOT / "src/cuda").rglob("*.rs")
    if path.parent.name != "nccl"
}

PRELUDE = """
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cupti.h>
#include <cstddef>
#include <type_traits>
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
// A parameter as the calling convention sees it: its size, or a pointer to something of that size (0 if opaque).
template <class T, class = void> constexpr int size_of = 0;
template <class T> constexpr int size_of<T, std::enable_if_t<std::is_object_v<T> && sizeof(T)>> = sizeof(T);
template <class T> constexpr bool passes(int size, int pointee) {
    if (sizeof(T) != size || std::is_floating_point_v<T>) return false;
    return !pointee || (std::is_pointer_v<T> && size_of<std::remove_pointer_t<T>> == pointee);
}
template <int... ours> struct Takes {
    template <class R, class... A> static constexpr bool like(R (*)(A...)) {
        [[maybe_unused]] const int sizes[] = {ours..., 0};
        [[maybe_unused]] int i = 0;
        return sizeof(R) == 4 && 2 * sizeof...(A) == sizeof...(ours) &&
               ((i += 2, passes<A>(sizes[i - 2], sizes[i - 1])) && ...);
    }
};
"""

SCALARS = {"u8": 1, "u16": 2, "u32": 4, "i32": 4, "f32": 4, "Code": 4, "[u8; 16]": 16}
SCALARS |= dict.fromkeys(["u64", "usize", "Handle", "Pointer", "Subscriber"], 8)
POINTERS = {"Made": 8, "Params": 8, "Text": 1, "Opaque": 0, "Callback": 0, "BufferRequested": 0, "BufferCompleted": 0}


def passing(rust):
    if rust in SCALARS:
        return SCALARS[rust], 0
    if rust in POINTERS:
        return 8, POINTERS[rust]
    pointee = re.fullmatch(r"\*(?:const|mut) (.+)", rust)[1]
    # Structs are checked field by field, below.
    return 8, 8 if pointee.startswith("*") else SCALARS.get(pointee, 0)


def signature(function, pointer):
    sizes = ", ".join(str(size) for rust in function.parameters for size in passing(rust))
    return f'static_assert(Takes<{sizes}>::like({pointer}), "{function.name}");'


def compiles(tmp_path, major, lines, prelude=PRELUDE):
    (tmp_path / "check.cpp").write_text(prelude + "\n".join(lines) + "\n")
    return compile_c(tmp_path / "check.cpp", tmp_path / "check.o", "-c", "-fmax-errors=10", cuda=major).exists()


def header(major, name):
    (path,) = (folder / name for folder in support.cuda_folders(major, "include") if (folder / name).exists())
    return path.read_text()


def in_version(major, prefix="cu[A-Z]"):
    return [function for function in sources.hooked(prefix) if function.since < (13000 if major == 12 else 14000)]


@VERSIONS
def test_the_signatures_of_the_hooks_and_of_our_own_calls(tmp_path, major):
    ours = (
        in_version(major, "cu") + sources.called("src/cuda/driver/api.rs") + sources.called("src/cuda/cupti/library.rs")
    )
    assert len(ours) > 190
    # With this, cuda.h declares every export under its own name.
    prelude = "#define __CUDA_API_VERSION_INTERNAL\n" + PRELUDE.replace("#include <cudaTypedefs.h>", "")
    prelude = prelude.replace("<cupti.h>", "<cupti_activity.h>\n#include <cupti_version.h>")
    declared = header(major, "cupti_activity.h") + header(major, "cupti_callbacks.h")
    newer = {f.name for f in ours if f.name in ("cuptiSubscribe_v2",) and f.name not in declared}
    assert compiles(tmp_path, major, [signature(f, f.name) for f in ours if f.name not in newer], prelude)


def test_that_a_wrong_signature_would_be_caught(tmp_path):
    for wrong in (["Pointer", "u32"], ["Pointer"], ["*mut u32", "usize"]):
        with pytest.raises(AssertionError, match="static assertion failed"):
            compiles(tmp_path, 13, [signature(sources.Function("cuMemAlloc_v2", wrong), "cuMemAlloc_v2")])


@VERSIONS
def test_cuptis_parameter_structs_are_the_arguments_in_order(tmp_path, major):
    meta, lines = header(major, "generated_cuda_meta.h"), []
    for function in (function for function in in_version(major) if function.parameters):
        body = re.search(rf"typedef struct {function.name}_params_st {{(.*?)}}", meta, re.DOTALL)[1]
        offset = 0
        for name, rust in zip(re.findall(r"(\w+);", body), function.parameters, strict=True):
            size = passing(rust)[0]
            offset += -offset % size
            lines.append(f"static_assert(offsetof({function.name}_params, {name}) == {offset});")
            offset += size
    assert len(lines) > 500 and compiles(tmp_path, major, lines)


NAMES_OF_CALLBACKS = """
import ctypes, sys
cupti, name = ctypes.CDLL(sys.argv[1]), ctypes.c_char_p()
for id in range(int(sys.argv[2])):
    if cupti.cuptiGetCallbackName(1, id, ctypes.byref(name)) == 0:
        print(name.value.decode(), id)
"""


@VERSIONS
def test_the_real_cupti_names_a_callback_for_every_hooked_function(tmp_path, major):
    (library,) = (path for folder in support.cuda_folders(major, "lib") for path in folder.glob("libcupti.so.*"))
    searched = re.search(r"CALLBACK_IDS: usize = (\d+)", SOURCE["cupti/callbacks.rs"])[1]
    env = {"LD_LIBRARY_PATH": support.real_driver(major).parent}
    ids = dict(
        line.split() for line in run(["python3", "-c", NAMES_OF_CALLBACKS, library, searched], env).stdout.splitlines()
    )
    lines = [f"static_assert(CUPTI_DRIVER_TRACE_CBID_{f.name} == {ids[f.name]});" for f in in_version(major)]
    assert compiles(tmp_path, major, lines)


COPY = "srcMemoryType srcHost srcDevice srcArray dstMemoryType dstHost dstDevice dstArray WidthInBytes Height"
RECORD = "kind start end deviceId contextId streamId correlationId"
KERNEL = f"{RECORD} name gridX gridY gridZ blockX blockY blockZ dynamicSharedMemory"
# For each of cudarc's structs: the fields that we read, and the header's other structs that we read through it.
LAYOUTS = {
    "CUlaunchConfig": (
        "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes hStream attrs numAttrs",
        "",
    ),
    "CUlaunchAttribute": ("id value", ""),
    "CUDA_MEMCPY2D": (COPY, ""),
    "CUDA_MEMCPY3D": (f"{COPY} Depth", ""),
    "CUDA_MEMCPY3D_PEER": (f"{COPY} Depth srcContext dstContext", ""),
    "CUDA_MEMCPY3D_BATCH_OP": ("src dst extent.width extent.height extent.depth flags", ""),
    "CUmemcpy3DOperand": ("type_ op.ptr.ptr op.array.array", ""),
    "CUDA_ARRAY_DESCRIPTOR": ("Width Height Format NumChannels", ""),
    "CUDA_ARRAY3D_DESCRIPTOR": ("Width Height Depth Format NumChannels Flags", ""),
    "CUmemAllocationProp": ("location", ""),
    "CUDA_KERNEL_NODE_PARAMS_v2_st": ("func kern ctx", "CUDA_KERNEL_NODE_PARAMS_v3"),
    "CUDA_MEMSET_NODE_PARAMS": ("elementSize width height", "CUDA_MEMSET_NODE_PARAMS_v2"),
    "CUDA_MEM_ALLOC_NODE_PARAMS": ("poolProps.location bytesize dptr", ""),
    "CUgraphNodeParams": ("type_ __bindgen_anon_1.graph.graph __bindgen_anon_1.memcpy.copyParams", ""),
    "CUpti_CallbackData": ("callbackSite functionParams functionReturnValue correlationId", ""),
    "CUpti_ActivityKernel9": (KERNEL, r"CUpti_ActivityKernel(?:[89]|1\d)"),
    "CUpti_ActivityMemcpy5": (f"{RECORD} copyKind srcKind dstKind bytes", "CUpti_ActivityMemcpy[5-9]"),
    "CUpti_ActivityMemcpyPtoP4": (f"{RECORD} bytes", "CUpti_ActivityMemcpyPtoP[4-9]"),
    "CUpti_ActivityMemset3": (f"{RECORD} bytes", "CUpti_ActivityMemset[3-9]"),
}
# Our own constants, by file.
CONSTANTS = {
    "driver/mod.rs": {"SUCCESS": "CUDA_SUCCESS"}
    | {name: f"CUDA_ERROR_{name}" for name in ("OUT_OF_MEMORY", "NOT_READY")},
    "driver/api.rs": {"NOT_FOUND": "CUDA_ERROR_NOT_FOUND"},
    "driver/streams.rs": {"LEGACY": "CU_STREAM_LEGACY", "RELAXED_CAPTURE": "CU_STREAM_CAPTURE_MODE_RELAXED"},
    "driver/lookup.rs": {"PER_THREAD_DEFAULT_STREAM": "CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM"},
    "driver/launch.rs": {name: f"CU_LAUNCH_PARAM_{name}_AS_INT" for name in ("END", "BUFFER_POINTER", "BUFFER_SIZE")},
    "timing/events.rs": {"NON_BLOCKING": "CU_STREAM_NON_BLOCKING"},
    "marks/mod.rs": {"NON_BLOCKING": "CU_STREAM_NON_BLOCKING", "DISABLE_TIMING": "CU_EVENT_DISABLE_TIMING"},
}


def test_the_list_of_layouts_has_every_field_that_is_read():
    read = {path.split(".")[-1] for text in SOURCE.values() for path in re.findall(r"field!\(\$?\w+\.([\w.]+)", text)}
    assert len(read) > 40 and read <= {path.split(".")[-1] for fields, _ in LAYOUTS.values() for path in fields.split()}


@pytest.fixture(scope="module")
def as_compiled(tmp_path_factory):
    """Each field's offset and size, and each constant's value, in the cudarc that we built with."""
    folder = tmp_path_factory.mktemp("cudarc")
    library = max((BUILD / "deps").glob("libcudarc-*.rlib"), key=lambda path: path.stat().st_mtime)
    everything = "".join(SOURCE.values())
    lines = ["use cudarc::{cupti::sys::*, driver::sys::*};", "fn size<T>(_: *const T) -> usize { size_of::<T>() }"]
    enums = "CUgraphNodeType CUmemorytype CUpointer_attribute CUmemcpy3DOperandType CUmemLocationType CUptiResult"
    enums += " CUpti_ActivityKind CUpti_ActivityMemcpyKind CUpti_ActivityMemoryKind CUpti_ActivityFlag"
    enums += " CUpti_CallbackDomain CUpti_ApiCallbackSite CUlaunchAttributeID"
    lines += [f"use {name}::*;" for name in enums.split()] + ["fn main() { unsafe {"]
    for struct, (fields, _) in LAYOUTS.items():
        lines.append(f"let whole = std::mem::MaybeUninit::<{struct}>::zeroed(); let at = whole.as_ptr();")
        for path in fields.split():
            field = f"(&raw const (*at).{path})"
            lines.append(f'println!("{struct} {path} {{}} {{}}", {field}.addr() - at.addr(), size({field}));')
    for name in sorted(set(re.findall(r"\b(?:CU_|CUPTI_|CUDA_ARRAY3D_(?!DESC))[A-Z0-9_]+\b", everything))):
        # One that shares its value with another is an associated constant, which no `use` brings in.
        spelled = re.search(rf"(\w+::)?{name}\b", everything)[0] if "_FLAG_" in name else name
        lines.append(f'println!("constant {name} {{}} 0", {spelled} as u64);')
    (folder / "main.rs").write_text("\n".join([*lines, "} }"]))
    flags = ["--edition=2024", "-Awarnings", f"-Ldependency={BUILD}/deps", f"--extern=cudarc={library}"]
    run(["rustc", *flags, folder / "main.rs", "-o", folder / "main"])
    return [line.split() for line in run([folder / "main"]).stdout.splitlines()]


@VERSIONS
def test_layouts_and_constants(tmp_path, major, as_compiled):
    records = header(major, "cupti_activity.h") + header(major, "cupti_activity_deprecated.h")
    lines = ["static_assert(offsetof(CUmemLocation, id) == 4 && sizeof(CUmemLocation) == 8);"]
    for struct, path, number, size in as_compiled:
        if struct == "constant":
            lines.append(f"static_assert({path} == {number});")
            continue
        path, also = path.removeprefix("__bindgen_anon_1.").rstrip("_"), LAYOUTS[struct][1]
        others = set(re.findall(rf"}} ({also});", records)) if also.startswith("CUpti") else set(also.split())
        for name in {struct} | others:
            lines.append(f"static_assert(offsetof({name}, {path}) == {number} && sizeof({name}{{}}.{path}) == {size});")
    # The special streams are numbers cast to a pointer, which is no constant.
    lines.append("#define CUstream size_t")
    for file, names in CONSTANTS.items():
        for ours, theirs in names.items():
            value = re.search(rf"const {ours}: \w+ = (\d+);", SOURCE[file])[1]
            lines.append(f"static_assert({theirs} == {value});")
    assert len(lines) > 200 and compiles(tmp_path, major, lines)
