"""Compiles each Triton kernel for an H100, which needs no GPU. It loads neither torch nor the package."""

import runpy
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

PACKAGE = Path(__file__).parents[2] / "torch_kgcr"
POINTERS = dict.fromkeys(["start", "table", "row", "node", "starts"], "*i64")
POINTERS |= dict.fromkeys(["sender", "kind", "slot"], "*i32")

passing = runpy.run_path(str(PACKAGE / "nn/predictors/message_passing/gpu_kernels.py"))
search = runpy.run_path(str(PACKAGE / "nn/solvers/search/gpu_kernel.py"))
for kernel, constants in (
    (passing["aggregate"], passing["constants"](32, True)),
    (passing["aggregate_backward"], passing["constants"](32, True)),
    (passing["normalize"], passing["row_tile"](64)),
    (search["compose"], {"MINIMUM": False, "COLUMNS": 1024}),
):
    options = {"num_warps": constants.pop("num_warps", 4)}
    scalars = {name: {int: "i32", float: "fp32"}.get(kind) for name, kind in kernel.fn.__annotations__.items()}
    types = {name: scalars[name] or POINTERS.get(name, "*fp32") for name in kernel.arg_names if name not in constants}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, types, constants), GPUTarget("cuda", 90, 32), options)
    print(kernel.fn.__name__, len(compiled.asm["cubin"]) > 0 and ".target sm_90" in compiled.asm["ptx"])
