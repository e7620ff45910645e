"""The runtime alone, built with -DDROPFORGE_TRAINING=OFF."""

import subprocess

import numpy as np
from models import BUILD, ROOT, assert_close, normal, parse
from philox import dropout_mask

import dropforge

FOLDER = BUILD / "without-training"
SEED = 7  # The one that run-raw.c sets.


def test_it_has_no_trainers_and_runs_live_dropout(tmp_path):
    options = ["-DDROPFORGE_RUNTIME_ONLY=ON", "-DDROPFORGE_TRAINING=OFF"]
    subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", FOLDER, *options], check=True)
    subprocess.run(["cmake", "--build", FOLDER], check=True)
    library = FOLDER / "lib" / "libdropforge-runtime.so"
    exported = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert "df_session_run" in exported
    assert "df_trainer" not in exported and "df_communicator" not in exported

    flags = [f"-I{ROOT}/include", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", ROOT / "test/full/run-raw.c", *flags], cwd=tmp_path, check=True)
    model = parse("(float[n] x) => (float[] y) { y = Dropout(x, ratio) }", ratio=np.float32(0.25))
    dropforge.compile(model, mode="training").save(tmp_path / "model.so")
    x = normal(999)
    output = subprocess.check_output(
        ["./a.out", "model.so", "999"], input=x.tobytes(), cwd=tmp_path
    )
    expected = x * dropout_mask(x.shape, 0.25, SEED) / np.float32(0.75)
    assert_close([np.frombuffer(output, np.float32)], [expected])
