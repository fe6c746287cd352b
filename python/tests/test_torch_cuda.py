"""`smalti.torch.call` on CUDA tensors, in a process of its own, with the stand-in as the driver."""

import os
import subprocess
import sys
from pathlib import Path

from page_examples import BUILT


def test_cuda_tensors_on_the_stand_in(tmp_path):
    variables = {
        "SMALTI_CUDA_DRIVER": str(BUILT / "deps/libsmalti_cuda_standin.so"),
        "SMALTI_STANDIN_LOG": str(tmp_path / "calls"),
        "SMALTI_STANDIN_GPUS": "2",
        "SMALTI_STANDIN_MULTIPROCESSORS": "6",
    }
    line = [sys.executable, Path(__file__).with_name("torch_cuda_cases.py")]
    done = subprocess.run(
        line, env=os.environ | variables, capture_output=True, text=True, check=False, timeout=300
    )
    assert done.returncode == 0 and "broken rule" not in done.stderr, done.stdout + done.stderr
    assert len(done.stdout.splitlines()) == 7
