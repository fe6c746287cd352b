"""The package in a process that forks, runs out of memory or can't write its output."""

import os
import subprocess
import sys

import pytest

FORK = """
import os, signal
x = np.ones((256, 1000), "f4")
for generation in range(3):
    assert np.allclose(smalti.call("softmax", x), 1e-3)
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(300)  # So that a hang fails.
"""

# It leaves room for so many copies of an array of `SIZE` bytes.
LIMIT = """
import resource
SIZE = 1 << 28
def limit(copies):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + int(copies * SIZE), resource.RLIM_INFINITY))
def code_of(call):
    try:
        call()
    except Exception as exception:
        return smalti.Error.find(exception).code
"""
TOUCH = 'smalti.Kernel.parse("kernel k(inout x: u8[268435456]) {\\nstore %x[0], 1\\n}")'


def run(script, **options):
    line = [sys.executable, "-c", f"import numpy as np, smalti\n{script}"]
    environment = os.environ | {"RAYON_NUM_THREADS": "3"}
    subprocess.run(line, env=environment, check=True, **options)


def test_a_process_that_has_simulated_can_fork():
    run(FORK)


def test_each_copy_that_does_not_fit_is_an_error():
    run(f"""{LIMIT}
kernel, x = {TOUCH}, np.zeros(SIZE, "u1")
for copies in 0.5, 1.5, 2.5:
    limit(copies)
    assert code_of(lambda: smalti.call(kernel, x)) == "E0109", copies
limit(5)
assert smalti.call(kernel, x)[:2].tolist() == [1, 0]
""")


def test_a_copy_that_does_not_fit_is_an_error_under_jax():
    run(f"""{LIMIT}
import jax, smalti.jax
kernel, x = {TOUCH}, jax.numpy.zeros(SIZE, "u1")
touch = jax.jit(lambda x: smalti.jax.call(kernel, x), donate_argnums=0)
x = touch(x).block_until_ready()
limit(0.5)
assert code_of(lambda: touch(x).block_until_ready()) == "E0109"
""")


@pytest.mark.parametrize("target", ["sm_90a", "tpu_v5e"])
def test_what_a_kernel_prints_under_jax_is_not_lost_unnoticed(target):
    script = f"""{LIMIT}
import smalti.jax
kernel = smalti.Kernel.parse('kernel k(zeroed y: i32[8, 128]) {{\\nprint "hello"\\n}}')
assert code_of(lambda: smalti.jax.call(kernel, target="{target}").block_until_ready()) == "E0102"
"""
    with open("/dev/full", "w") as full:
        run(script, stdout=full)
