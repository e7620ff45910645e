"""The simulated GPU's PTX interpreter, on hand-written kernels: what it computes and refuses."""

import ctypes
import subprocess
from ctypes import byref, c_size_t, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import pytest
from models import STAND_IN

ORDERS = ["ascending", "descending", "shuffled"]
THREADS = np.arange(64, dtype=np.uint32)

# In a body, %r0 is the thread's index in its block, and %rd0 the address of its word of the buffer.
# %r1 starts as that word, and %rd1 is the buffer. %rd2 is the thread's word of the array `tile`.
KERNEL = """.version 7.8
.target sm_90
.address_size 64
.visible .entry k(
  .param .u64 .ptr .align 1 fault,
  .param .u64 .ptr .align 1 buffer,
  .param .align 4 .b8 table[16]
)
.reqntid 64
{
  .reg .pred %p<9>;
  .reg .b16 %rs<9>;
  .reg .b32 %r<9>;
  .reg .b64 %rd<9>;
  .shared .align 16 .b8 tile[256];
  ld.param.b64 %rd1, [buffer];
  mov.u32 %r0, %tid.x;
  mov.b64 %rd2, tile;
  mad.wide.u32 %rd2, %r0, 4, %rd2;
  mov.u32 %r1, %ctaid.x;
  mad.lo.s32 %r1, %r1, 64, %r0;
  mad.wide.u32 %rd0, %r1, 4, %rd1;
  ld.global.b32 %r1, [%rd0];
  BODY
}
"""
STORE = "; st.global.b32 [%rd0], %r1; ret;"


class RefusedError(Exception):
    """Has the stand-in's message."""


@pytest.fixture
def launch(stand_in, capfd):
    """Runs a module's kernel `k` on a copy of a buffer, through the driver API, and returns it."""
    find = ctypes.CDLL(str(STAND_IN)).findStandIn
    find.restype = c_void_p

    def call(name, *arguments):
        address = find(f"{name}_v2".encode()) or find(name.encode())
        if ctypes.CFUNCTYPE(ctypes.c_int)(address)(*arguments):
            raise RefusedError(capfd.readouterr().err)

    def create(name, *arguments):
        handle = c_void_p()
        call(name, byref(handle), *arguments)
        return handle

    def run(ptx, values, blocks=1, threads=64):
        result, size = np.empty_like(values), c_size_t(values.nbytes)
        call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", 0))
        module = create("cuModuleLoadDataEx", ptx.encode(), 0, None, None)
        stream, buffer = create("cuStreamCreate", 1), create("cuMemAlloc", size)
        fault, table = create("cuMemAlloc", c_size_t(16)), (ctypes.c_int * 4)(2, 3, 5, 7)
        arguments = (c_uint64 * 3)(*map(ctypes.addressof, (fault, buffer, table)))
        call("cuMemcpyHtoDAsync", buffer, c_void_p(values.ctypes.data), size, stream)
        kernel = create("cuModuleGetFunction", module, b"k")
        call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, None)
        call("cuMemcpyDtoHAsync", c_void_p(result.ctypes.data), buffer, size, stream)
        call("cuStreamSynchronize", stream)
        call("cuStreamDestroy", stream)
        call("cuModuleUnload", module)
        return result

    return run


@pytest.fixture
def run(launch):
    """Runs a body, and then stores %r1."""

    def run_body(body, values=THREADS, **grid):
        return launch(KERNEL.replace("BODY", body + STORE), values, len(values) // 64, **grid)

    return run_body


def split(values, dtype):
    return np.asarray(values).view(dtype).reshape(64, -1)


WORDS = np.random.default_rng(0).integers(1, 2**32, 64, np.uint32) >> THREADS % 4 * 7 | 1
SIGNED = WORDS.view(np.int32).astype(np.int64)
WARPS, LANES = WORDS.reshape(2, 32), THREADS % 32
ODD = "and.b32 %r2, %r0, 1; setp.ne.b32 %p1, %r2, 0;"
INTEGERS = {
    "popc.b32 %r1, %r1": [int(word).bit_count() for word in WORDS],
    "clz.b32 %r1, %r1": [32 - int(word).bit_length() for word in WORDS],
    "bfind.u32 %r1, %r1": [int(word).bit_length() - 1 for word in WORDS],
    "brev.b32 %r1, %r1": [int(f"{word:032b}"[::-1], 2) for word in WORDS],
    "bfe.s32 %r1, %r1, 8, 8": split(WORDS, np.int8)[:, 1],
    "bfi.b32 %r1, %r0, %r1, 4, 3": WORDS & 0xFFFFFF8F | THREADS % 8 << 4,
    "prmt.b32 %r1, %r1, 0, 0x0123U": WORDS.byteswap(),
    "shf.l.wrap.b32 %r1, %r1, %r1, 40": WORDS << 8 | WORDS >> 24,
    "lop3.b32 %r1, %r1, %r0, 9, 0x6a": WORDS & THREADS ^ 9,
    "shr.s32 %r1, %r1, %r0": SIGNED >> THREADS,
    "mul.hi.s32 %r1, %r1, -77": SIGNED * -77 >> 32,
    "mul.hi.u32 %r1, %r1, %r1": WORDS.astype(np.uint64) ** 2 >> 32,
    "add.s16x2 %r1, %r1, %r1": (WORDS.view(np.uint16) * 2).view(np.uint32),
    "mov.b32 {%rs1, %rs2}, %r1; mov.b32 %r1, {%rs2, %rs1}": WORDS << 16 | WORDS >> 16,
    "{ .reg .b16 tmp; mov.b32 {tmp, %rs1}, %r1; }\n cvt.u32.u16 %r1, %rs1": WORDS >> 16,
    "shfl.sync.bfly.b32 %r1, %r1, 5, 31, -1": WORDS[THREADS ^ 5],
    "shfl.sync.idx.b32 %r1, %r1, 3, 0x181f, -1": WORDS[THREADS // 8 * 8 + 3],
    "shfl.sync.up.b32 %r1, %r1, 2, 0, -1": WORDS[THREADS - 2 * (LANES >= 2)],
    "shfl.sync.down.b32 %r1|%p1, %r1, 2, 31, -1; selp.b32 %r1, %r1, 0, %p1": (
        np.roll(WORDS, -2) * (LANES < 30)
    ),
    ODD + "vote.sync.ballot.b32 %r1, %p1, -1": 0xAAAAAAAA,
    ODD + "vote.sync.all.pred %p2, %p1, -1; selp.b32 %r1, 1, 2, %p2": 2,
    ODD + "@%p1 activemask.b32 %r1": np.where(THREADS % 2, 0xAAAAAAAA, WORDS),
    "shr.u32 %r2, %r0, 2; match.any.sync.b32 %r1, %r2, -1": 15 << LANES // 4 * 4,
    "redux.sync.add.s32 %r1, %r1, -1": WARPS.sum(1).repeat(32),
    "redux.sync.min.s32 %r1, %r1, -1": SIGNED.reshape(2, 32).min(1).repeat(32),
    "mov.u32 %r1, %laneid; mov.u32 %r2, %nctaid.x; add.s32 %r1, %r1, %r2": LANES + 1,
    """and.b32 %r2, %r0, 3; mov.b64 %rd3, table; mad.wide.u32 %rd3, %r2, 4, %rd3;
       ld.param.b32 %r1, [%rd3]""": [2, 3, 5, 7] * 16,
    # The lanes leave a loop at different times, and meet again for a shuffle.
    """mov.b32 %r1, 0;
       $again: add.s32 %r1, %r1, 1; setp.le.u32 %p1, %r1, %r0; @%p1 bra $again;
       shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1""": (THREADS ^ 1) + 1,
    ODD + """$list: .branchtargets
         $even,
         $odd;
       brx.idx %r2, $list;
       $odd: mov.b32 %r1, 7;
       $even: not.b32 %r1, %r1""": ~np.where(THREADS % 2, 7, WORDS),
    """st.shared.b32 [%rd2], %r1; bar.sync 0; mov.b64 %rd3, tile; cvta.shared.u64 %rd3, %rd3;
       ld.v4.b32 {%r2, %r3, %r1, %r4}, [%rd3+240]""": WORDS[62],
    """st.shared.b32 [%rd2], 0; bar.sync 0; red.shared.max.u32 [tile], %r1; barrier.sync 0;
       ld.shared.b32 %r1, [tile]""": WORDS.max(),
    "ld.shared.b32 %r1, [%rd2]": 0xFFFFFFFF,
}  # fmt: skip


@pytest.mark.parametrize("body", INTEGERS)
def test_integers(run, body):
    assert (run(body, WORDS) == np.asarray(INTEGERS[body]).astype(np.uint32)).all()


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_pairs_of_halves(run, name, dtype):
    floats = np.geomspace(1e-9, 1e5, 128, dtype=np.float32)
    with np.errstate(over="ignore"):
        halves = floats.astype(dtype)
        squares = (halves * halves).view(np.uint32)
    assert (run(f"mul.rn.{name}x2 %r1, %r1, %r1", halves.view(np.uint32)) == squares).all()
    packed = run(f"cvt.rn.{name}x2.f32 %r1, 0f40000000, %r1", floats).view(dtype)
    assert (packed[::2] == halves).all()
    assert (packed[1::2] == 2).all()


def test_extremes_keep_a_nan_only_if_asked(run):
    values = np.resize(np.float32([np.nan, -1, 3, -0.0]), 64)
    np.testing.assert_equal(run("max.NaN.f32 %r1, %r1, 0f00000000", values)[:4], [np.nan, 0, 3, 0])
    assert run("max.f32 %r1, %r1, 0f00000000", values)[:4].tobytes() == bytes(
        np.float32([0, 0, 3, 0])
    )


def test_the_order_of_threads_and_blocks_varies(run, monkeypatch):
    """Each thread draws a ticket from a counter in the fault record, where races are allowed."""
    tickets = {}
    for order in ORDERS:
        monkeypatch.setenv("STAND_IN_ORDER", order)
        body = "ld.param.b64 %rd3, [fault]; atom.global.add.u32 %r1, [%rd3], 1; add.s32 %r1, %r1, 1"
        tickets[order] = list(run(body, np.zeros(256, np.uint32)))
    assert tickets["ascending"] == list(range(256))
    assert tickets["descending"] == list(range(256))[::-1]
    assert tickets["shuffled"] not in (tickets["ascending"], tickets["descending"])
    assert sorted(tickets["shuffled"]) == list(range(256))


def exchange(distance, barrier):
    """Each thread reads the word that another one has stored in shared memory."""
    return f"""st.shared.b32 [%rd2], %r1; {barrier}; xor.b32 %r2, %r0, {distance};
        mov.b64 %rd3, tile; mad.wide.u32 %rd3, %r2, 4, %rd3; ld.shared.b32 %r1, [%rd3]"""


@pytest.mark.parametrize("order", ORDERS)
def test_a_missing_barrier_gives_wrong_values_even_without_the_detector(run, order, monkeypatch):
    monkeypatch.setenv("STAND_IN_ORDER", order)
    assert (run(exchange(32, "bar.sync 0")) == THREADS ^ 32).all()
    assert (run(exchange(1, "bar.warp.sync -1")) == THREADS ^ 1).all()
    monkeypatch.setenv("STAND_IN_RACES", "0")
    assert (run(exchange(32, "")) != THREADS ^ 32).any()


SHARED_RACE, GLOBAL_RACE = "a data race on shared memory", "a data race on global memory"
IN_FIRST_WARP = "setp.lt.u32 %p1, %r0, 32;"
FAULTS = {
    exchange(32, ""): f"k: `...shared.b32 .*`: {SHARED_RACE}: .* from `...shared.b32 .*` in thread",
    exchange(1, ""): SHARED_RACE,
    exchange(1, "shfl.sync.bfly.b32 %r3, %r1, 1, 31, -1"): SHARED_RACE,
    exchange(32, "bar.warp.sync -1"): SHARED_RACE,
    exchange(32, "bar.sync 0") + "; st.shared.b32 [%rd2], -2": SHARED_RACE,
    "st.shared.b32 [tile], %r0": SHARED_RACE,
    "red.shared.add.u32 [tile], 1; ld.shared.b32 %r1, [tile]": SHARED_RACE,
    "ld.global.b8 %r2, [%rd1+5]; add.s32 %r1, %r1, 1": GLOBAL_RACE,
    # A barrier orders only the threads of one block.
    "ld.global.b32 %r2, [%rd1]; bar.sync 0; add.s32 %r1, %r1, 1": GLOBAL_RACE + ".* another block",
    "st.global.b32 [%rd0], -2; ld.global.nc.b32 %r1, [%rd0]": "a non-coherent load reads what",
    IN_FIRST_WARP + "@%p1 bar.sync 0; bar.sync 0": "wait at different barriers",
    ODD + "@%p1 bar.sync 0; bar.sync 0": "do not all reach one shuffle or barrier",
    ODD + "@%p1 shfl.sync.bfly.b32 %r1, %r1, 2, 31, -1; bar.sync 0": "do not all reach one",
    "shfl.sync.bfly.b32 %r1, %r1, 1, 31, 3": "a collective that does not name it",
    "ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%rd1+8]": "an address is misaligned",
    "ld.shared.v2.b32 {%r1, %r2}, [tile+4]": "an address is misaligned",
    "ld.shared.b32 %r1, [%rd2+4]": "outside the variable tile",
    "ld.param.b32 %r1, [table+16]": "outside the variable table",
    "ld.global.b32 %r1, [%rd2]": "outside the instruction's state space",
    "ld.global.b32 %r1, [%rd0+512]": "outside every live allocation",
    "atom.global.add.f32 %r1, [%rd1], %r1": "on floats is not deterministic",
    "trap": "k: `trap`: the kernel traps",
    "sad.u32 %r1, %r1, %r1, %r1": "lacks this instruction: .*sad.u32",
}  # fmt: skip


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("body", FAULTS)
def test_a_planted_fault_is_caught_in_every_order(run, body, order, monkeypatch):
    monkeypatch.setenv("STAND_IN_ORDER", order)
    with pytest.raises(RefusedError, match=FAULTS[body]):
        run(body, np.arange(128, dtype=np.uint32))


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.b32 [tile], 5",
        "ld.param.b64 %rd3, [fault]; st.global.b32 [%rd3+8], %r0",
        "mov.b64 %rd3, tile; mad.wide.u32 %rd3, %r0, 1, %rd3; st.shared.b8 [%rd3], %r0",
        IN_FIRST_WARP + "@%p1 ret; bar.sync 0",
    ],
    ids=["one value", "the fault record", "neighbouring bytes", "a warp that has exited"],
)
def test_what_is_harmless_is_allowed(run, body):
    assert (run(body) == THREADS).all()


def test_the_block_size_must_be_the_one_compiled_for(run):
    with pytest.raises(RefusedError, match="k: the kernel was not compiled for blocks of 32"):
        run("", threads=32)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_llvms_vector_code_for_each_architecture(launch, architecture):
    source = """target triple = "nvptx64-nvidia-cuda"
    define ptx_kernel void @k(ptr %fault, ptr %buffer) {
      %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %address = getelementptr <8 x half>, ptr %buffer, i32 %thread
      %x = load <8 x half>, ptr %address, align 16
      %positive = call <8 x half> @llvm.maximum.v8f16(<8 x half> %x, <8 x half> zeroinitializer)
      %wide = fpext <8 x half> %positive to <8 x float>
      %square = fmul <8 x float> %wide, %wide
      %narrow = fptrunc <8 x float> %square to <8 x bfloat>
      %fourth = fmul <8 x bfloat> %narrow, %narrow
      store <8 x bfloat> %fourth, ptr %address, align 16
      ret void
    }"""
    line = ["llc-22", f"-mcpu={architecture}"]
    ptx = subprocess.run(line, input=source, capture_output=True, text=True, check=True).stdout
    x = np.linspace(-3, 9, 512, dtype=np.float16)
    squares = (np.maximum(x, 0).astype(np.float32) ** 2).astype(ml_dtypes.bfloat16)
    assert (launch(ptx, x).view(ml_dtypes.bfloat16) == squares * squares).all()
