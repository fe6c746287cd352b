"""`smalti.torch.call` on real CUDA tensors: values, streams, graphs, gradients and `torch.compile`."""

from ..pool import Job
from ..runner import Runner

# The last two spend most of their time in PyTorch's compiler.
CASES = ("values", "stream", "graph", "gradients", "host_time", "pallas", "opcheck", "compile")


def run(runner: Runner) -> None:
    command = (runner.torch_python, "-m", "gpu_kit.workers.torch_operator")
    common = {"measured": runner.device["measured"], "target": runner.device["target"]}
    jobs = [
        Job(case, command, common | {"case": case}, 60, is_listed=case == "host_time")
        for case in CASES
    ]
    # JAX only lowers here, so it needn't open the GPU.
    runner.run(jobs, variables={"JAX_PLATFORMS": "cpu"})
