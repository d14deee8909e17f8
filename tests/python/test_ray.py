"""Against a Ray instance that these tests start, and that stays on loopback."""

import asyncio
import http.client
import json
import os
import runpy
import signal
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

import small_models
import tensorkiln
from small_models import assert_close, random

# Ray reads these when it is imported. Despite its name, the first also holds on Linux: without it, Ray finds
# its address by connecting a socket to a public one, and listens there.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
ray = pytest.importorskip("ray")
serve = pytest.importorskip("ray.serve")

import tensorkiln.ray  # noqa: E402
from tensorkiln._payloads import NPZ, from_npz, to_npz  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples"
LOOPBACK = "127.0.0.1"
PATIENCE_S = 120


@pytest.fixture(scope="module")
def cluster():
    def listen_on_loopback():
        """Each replica opens a gRPC port on all interfaces, and no setting changes that."""
        from ray._common import tls_utils

        add_port = tls_utils.add_port_to_grpc_server
        tls_utils.add_port_to_grpc_server = lambda server, address: add_port(
            server, address.replace("[::]", "127.0.0.1")
        )

    # Not pytest's folder, whose path is too long for a socket.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Without this file, Ray queries the clouds' metadata services, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv(
            "PYTHONPATH", os.pathsep.join([str(Path(tensorkiln.__file__).parents[1]), str(EXAMPLES)])
        )
        ray.init(
            "local",
            num_cpus=4,
            num_gpus=0,
            object_store_memory=2**28,
            include_dashboard=False,
            runtime_env={"worker_process_setup_hook": listen_on_loopback},
            _temp_dir=home,
        )
        try:
            assert ray.util.get_node_ip_address() == LOOPBACK
            yield
        finally:
            ray.shutdown()


def test_the_ray_data_example(cluster, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(EXAMPLES / "ray_data.py", run_name="__main__")
    assert "Classified 500 images" in capsys.readouterr().out


def test_a_pickled_engine_runs_in_a_task(cluster):
    engine = tensorkiln.build(small_models.negation([4]), "cpu")
    task = ray.remote(lambda engine, x: engine.run({"x": x}))
    assert_close(ray.get(task.remote(engine, random(4))), {"y": -random(4)})


def model():
    """x[n,4] -> y[n,3], and in each row of `batch` the n of the run that it was part of."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("Shape", ["x"], ["n"], end=1),
        helper.make_node("Expand", ["n", "n"], ["batch"]),
    ]
    outputs = {"y": ("float32", ["n", 3]), "batch": ("int64", ["n"])}
    return small_models.make_model(nodes, {"x": ("float32", ["n", 4])}, outputs, {"w": WEIGHTS})


WEIGHTS = random(4, 3)


def assert_answers(outputs, x):
    np.testing.assert_allclose(outputs["y"], x @ WEIGHTS, rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def port(cluster):
    with socket.create_server((LOOPBACK, 0)) as probe:
        free = probe.getsockname()[1]
    serve.start(http_options={"host": LOOPBACK, "port": free})
    yield free
    serve.shutdown()


@pytest.fixture(scope="module")
def handle(port):
    engine = tensorkiln.build(model(), "cpu", shapes={"x": ((1, 4), (8, 4), (20, 4))})
    options = {"num_replicas": 2, "health_check_period_s": 1, "graceful_shutdown_wait_loop_s": 0.1}
    return serve.run(tensorkiln.ray.application(engine, max_batch_size=8, batch_wait_s=0.2, **options))


def send_all(handle, requests):
    async def send():
        calls = (tensorkiln.ray.run(handle, each) for each in requests)
        return await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), PATIENCE_S)

    return asyncio.run(send())


def test_requests_are_batched_and_each_gets_its_own_rows(handle):
    inputs = [random(1 + seed % 3, 4, seed=seed) for seed in range(40)]
    results = send_all(handle, [{"x": x} for x in inputs])
    for outputs, x in zip(results, inputs, strict=True):
        assert_answers(outputs, x)
    assert 3 < max(outputs["batch"][0] for outputs in results) <= 8


def test_odd_requests_harm_no_other(handle):
    good, large = random(2, 4), random(20, 4)
    requests = [{"x": good}, {"x": large}, {"x": random(2, 5)}, {"z": good}, {"x": random(21, 4)}, "text"]
    results = send_all(handle, requests)
    assert_answers(results[0], good)
    assert_answers(results[1], large)
    assert all(isinstance(each, tensorkiln.InvalidArgumentError) for each in results[2:])


def test_http(handle, port):
    def post(body, content_type):
        connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_S)
        connection.request("POST", "/", body, {"Content-Type": content_type})
        with connection.getresponse() as response:
            return response.status, response.read()

    x = random(2, 4)
    assert_answers(json.loads(post(json.dumps({"x": x.tolist()}), "application/json")[1]), x)
    for content_type in (NPZ, "Application/X-NPZ; charset=binary"):
        assert_answers(from_npz(post(to_npz({"x": x}), content_type)[1]), x)
    for body, content_type, message in [(b'{"x": [[1]]}', "application/json", b"'x'"), (b"?", NPZ, b".npz")]:
        status, text = post(body, content_type)
        assert status == 400 and message in text


def replica_processes():
    """Those of the instance that this module started."""
    actors = ray._private.state.actors().values()
    return {each["Pid"] for each in actors if each["State"] == "ALIVE" and "EngineServer" in each["Name"]}


def test_no_request_is_lost_when_a_replica_is_killed_under_load(handle):
    answers, deaths = [], []

    async def send(inputs):
        try:
            return await handle.run.remote(inputs)
        except ray.exceptions.RayActorError as error:
            deaths.append(error)
            raise

    watched = SimpleNamespace(run=SimpleNamespace(remote=send))

    async def client(seed, stop):
        while not stop.is_set():
            x = random(1, 4, seed=1000 * len(answers) + seed)
            answers.append((await tensorkiln.ray.run(watched, {"x": x}), x))

    async def more_answers():
        enough = len(answers) + 50
        while len(answers) < enough:
            await asyncio.sleep(0.05)

    async def disturb(stop):
        await more_answers()
        # A replica may happen to be between batches, and then another is killed.
        while not deaths:
            victim = min(replica_processes())
            os.kill(victim, signal.SIGKILL)
            while len(replica_processes() - {victim}) < 2:
                await asyncio.sleep(0.2)
            await more_answers()
        stop.set()

    async def load():
        stop = asyncio.Event()
        work = asyncio.gather(disturb(stop), *(client(seed, stop) for seed in range(12)))
        await asyncio.wait_for(work, PATIENCE_S)

    asyncio.run(load())
    assert deaths and len(replica_processes()) == 2
    for outputs, x in answers:
        assert_answers(outputs, x)
