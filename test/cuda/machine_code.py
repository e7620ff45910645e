"""Assembles a model's PTX with NVIDIA's ptxas, and reads the SASS with NVIDIA's nvdisasm."""

import importlib.metadata
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass

import dropforge

ARCHITECTURES = ["sm_80", "sm_90", "sm_120"]
TOTALLING_OPS = {
    "partial", "reduce", "cast", "dim", "add", "mul", "div", "neg", "sqrt", "abs", "compare",
    "check",
}  # fmt: skip


@dataclass
class Kernel:
    name: str
    usage: str
    """What `ptxas -v` says of it."""
    blocks: list[list[str]]
    """The opcodes of each basic block, such as `LDG.E.128`."""

    def find(self, pattern):
        return [opcode for block in self.blocks for opcode in block if re.match(pattern, opcode)]

    def list_faults(self, trains):
        """What no kernel of a model without float64 may have: local memory, or float64."""
        sizes = re.findall(r"(\d+) bytes (stack frame|spill stores|spill loads)", self.usage)
        assert len(sizes) >= 3, f"ptxas has changed its report: {self.usage}"
        faults = [f"{size} bytes of {what}" for size, what in sizes if size != "0"]
        faults += sorted({*self.find(r"(LDL|STL)\b")})
        # A trainer converts the float64 scalars that the host sets and reads, and keeps its loss,
        # its metrics and the gradients' norm in float64 on purpose.
        if not (trains and {*self.name.split("_")[:-1]} <= TOTALLING_OPS):
            faults += sorted({*self.find(r"(DADD|DMUL|DFMA|DSETP|DMNMX)\b|MUFU.*64H")})
        if not trains:
            faults += sorted({*self.find(r".*\.F64")})
        return [f"{self.name}: {fault}" for fault in faults]

    def loads_after_storing(self):
        """Whether a load of global memory follows a store in a basic block, and so starts late."""
        return any(re.search(r"\bSTG\b.*\bLDG\b", " ".join(block)) for block in self.blocks)


def run(*line):
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def split_by_kernel(pattern, text):
    _, *parts = re.split(pattern, text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def split_into_blocks(sass):
    blocks = re.split(r"(?m)^\S+:$|(?<=\s)(?:BRA|BRX|EXIT|RET|CALL)\b.*", sass)
    return [re.findall(r"/\*\w+\*/ +(?:@\S+ +)?([A-Z][\w.]*)", block) for block in blocks]


def disassemble(model, architecture, **options):
    """The kernels that the model has for one GPU."""
    ptx = dropforge.compile(model, target="cuda", gpu_arch=architecture, emit="ptx", **options)
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    nvdisasm = next(file.locate() for file in files if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        report = run(ptxas, "-v", f"-arch={architecture}", "-o", cubin.name, ptx)
        listings = split_by_kernel(r"\.section\s+\.text\.(\w+)", run(nvdisasm, "-c", cubin.name))
    usages = split_by_kernel(r"Compiling entry function '(\w+)'", report)
    return [
        Kernel(name, usage, split_into_blocks(listings[name])) for name, usage in usages.items()
    ]


def list_faults(kernels, trains=False):
    return [fault for kernel in kernels for fault in kernel.list_faults(trains)]
