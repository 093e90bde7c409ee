import os

import pytest
from hypothesis import HealthCheck, settings

from gpupca.backends.choice import cuda_works

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

HAS_GPU = cuda_works(os.getpid())


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """Each backend's name. Without a GPU, the CUDA backend runs on an emulated one."""
    if request.param == "cpu" or HAS_GPU:
        yield request.param
    else:
        from tests import emulation

        cuda_works.cache_clear()
        with emulation.install():
            yield request.param
        cuda_works.cache_clear()
