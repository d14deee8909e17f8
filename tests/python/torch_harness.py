"""What the tests of the PyTorch front end share. Importing it skips them where PyTorch is missing."""

import copy

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

import tensorkiln.torch  # noqa: E402

nn = torch.nn


@torch.library.custom_op("kiln_test::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    """An operator that no exporter knows."""
    return x * 3


triple.register_fake(torch.empty_like)


def small_network(device="cpu"):
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )
    network[1].running_mean.normal_()
    return network.eval().to(device)


class Interrupted(nn.Module):
    """Two engines' work, with an unknown operator between them."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 2)

    def forward(self, x):
        hidden = self.first(x).relu()
        return self.second(triple(hidden) + hidden).reshape(x.shape[0] * 2)


def just_in_time(model, dynamic=None, **options):
    """The compiled model, and a list that gets the report of each graph."""
    reports = []
    options["on_compiled"] = reports.append
    return torch.compile(model, backend="tensorkiln", dynamic=dynamic, options=options), reports


def compiled_for(way, model, *inputs):
    return tensorkiln.torch.compile(model, inputs) if way == "ahead" else just_in_time(model)[0]


def run_compiled(way, model, *inputs, **options):
    """The result of one call, and the report of the only graph."""
    if way == "ahead":
        compiled = tensorkiln.torch.compile(model, inputs, **options)
        return compiled(*inputs), compiled.report
    compiled, reports = just_in_time(model, **options)
    result = compiled(*inputs)
    (report,) = reports
    return result, report


def check(way, model, *inputs, **options):
    """Compares results and mutated inputs with PyTorch's, and returns the report."""
    their_inputs = copy.deepcopy(inputs)
    expected = model(*their_inputs)
    actual, report = run_compiled(way, model, *inputs, **options)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(inputs, their_inputs)
    return report


def is_whole(report):
    return len(report.engines) == 1 and not report.fallbacks


both_ways = pytest.mark.parametrize("way", ["ahead", "just in time"])


@pytest.fixture(autouse=True)
def fresh_inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    # PyTorch is the oracle, and its convolutions would round to TF32.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
