import functools
import os
import signal

import pytest

# ONNX Runtime reads this when it is first imported, and would otherwise send usage statistics.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# No test, and no program that one starts, reads or fills the user's cache.
os.environ["KILN_CACHE_MIB"] = "0"

import small_models
import tensorkiln


@functools.cache
def has_gpu():
    return tensorkiln.build(small_models.negation([1])).target == "cuda"


def pytest_configure():
    # A background job ignores Ctrl-C, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture(scope="session")
def absent_gpu():
    """A target that builds whether or not there is such a GPU."""
    try:
        tensorkiln.build(small_models.negation([1]), "cuda:sm_86")
    except tensorkiln.DeviceError as error:
        pytest.skip(str(error))
    return "cuda:sm_86"


@pytest.fixture
def without_gpu():
    if has_gpu():
        pytest.skip("needs a machine without a GPU")
