"""The same run on Dask workers."""

import os
import pickle
import subprocess
import sys
import threading
import time
from unittest import mock

import psutil
import pytest
import torch
from distributed import Client, LocalCluster, Queue, Security, get_worker

import adapters
import harness
from adapters import EXPLAINERS
from harness.execution.cluster import Cluster
from harness.execution.pool import WorkerContext
from model_zoo.classifier import Network
from tests.harness.test_running import assert_same_scores

DIES_ONCE = """
    import os
    from pathlib import Path
    from adapters import register

    @register("fatal")
    def fatal(probe):
        if not (mark := Path(__file__).with_name("died")).exists():
            mark.write_text(str(os.getpid()))
            os._exit(9)
        return probe.explain("gradient")
"""


def listening(earlier):
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    ours = {process.pid for process in processes if process not in earlier}
    return {s.laddr.ip for s in psutil.net_connections() if s.pid in ours and s.status == psutil.CONN_LISTEN}


def test_local_workers_train_and_score_on_loopback_and_survive_a_death(project, monkeypatch):
    addresses, collect = set(), Cluster._collect
    earlier = psutil.Process().children(recursive=True)  # Such as another test's browser
    monkeypatch.setattr(
        Cluster, "_collect", lambda *given: collect(*given) or addresses.update(listening(earlier))
    )
    settings = {"plugins": [project.write("fatal.py", DIES_ONCE)], "explainers.fatal": {}}
    settings |= {"metrics.road": {}, "metrics.randomisation": {}, "patches": True}
    run = project.run(settings, workers=2)
    assert int((project.folder / "died").read_text()) != os.getpid()
    assert addresses == {"127.0.0.1"}
    assert not [child for child in psutil.Process().children(recursive=True) if "dask" in child.cmdline()]
    given = {"models.cnn": {"init": False, "weights": run.folder / "models/cnn.safetensors"}}
    local = project.run(settings | given, out=project.folder / "local")
    assert_same_scores(run.scores, local.scores)
    assert run.pasted["flipped"].mean() == pytest.approx(local.pasted["flipped"].mean(), abs=0.02)
    assert run.study.models["cnn"].hash == local.study.models["cnn"].hash
    assert run.failures.empty


def test_local_workers_take_no_orders_without_the_runs_key(finished, monkeypatch):
    def run(pool, tasks):
        address, stranger = pool._client.scheduler.address, Security.temporary()
        for way in ({"address": address.replace("tls:", "tcp:")}, {"address": address, "security": stranger}):
            with pytest.raises((OSError, RuntimeError)):
                Client(**way, timeout=0.5, set_as_default=False)
        raise harness.Refusal("Both were turned away.")

    monkeypatch.setattr(Cluster, "run", run)
    assert "turned away" in finished.refusal(workers=2)


@pytest.fixture
def scheduler(tmp_path_factory):
    """With one worker that was started elsewhere, and knows nothing of the study."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--host=127.0.0.1"]
        flags = ["--nthreads=2", "--no-nanny", "--dashboard-address=127.0.0.1:0"]
        environment = os.environ | {"PYTHONPATH": os.path.dirname(adapters.__path__[0])}  # noqa: PTH120
        with subprocess.Popen(
            [*command, *flags], cwd=tmp_path_factory.mktemp("far"), env=environment
        ) as worker:
            yield cluster.scheduler_address
            worker.kill()


def test_a_scheduler_gives_the_local_scores_with_the_callers_own_explainer(
    project, reference, scheduler, monkeypatch
):
    given = {"models.cnn": {"init": False, "weights": reference.folder / "models/cnn.safetensors"}}
    monkeypatch.chdir(project.folder)
    with EXPLAINERS.forgetting(__name__):
        adapters.register("mine")(lambda probe: probe.explain("gradient"))
        scores = project.run(given | {"explainers.mine": {}}, scheduler=scheduler, out="relative").scores
    assert_same_scores(scores.query("explainer != 'mine'"), reference.scores)
    mine = scores.query("explainer == 'mine'").assign(explainer="gradient")
    assert_same_scores(mine, reference.scores.query("explainer == 'gradient'"))
    with Client(scheduler) as client:
        assert not any(client.run(lambda dask_worker: "harness" in str(list(dask_worker.plugins))).values())


def test_a_plug_in_that_draws_from_pythons_stream_repeats_on_a_worker(finished, scheduler):
    source = """
        import random
        from contextlib import suppress
        from dask.sizeof import sizeof
        from distributed import get_worker
        from harness import register_metric

        @register_metric("drawn", family="Mine", better="higher")
        def drawn(case):
            with suppress(ValueError):  # Outside a worker
                get_worker()
                sizeof(list(range(99)))  # It samples the list, as the worker's loop does with its messages.
            return random.random()
    """
    metric = {"drawn": {"explainers": ["gradient"]}}
    settings = {"plugins": [finished.write("drawn.py", source)], "metrics": [metric], "controls": False}
    far = finished.run(settings, scheduler=scheduler).scores
    assert (
        far["value"].tolist() == finished.run(settings, out=finished.folder / "here").scores["value"].tolist()
    )


def test_a_worker_gets_one_task_at_a_time_and_a_lack_of_workers_is_said(monkeypatch, capsys):
    def perform(name, key, task):
        time.sleep(pickle.loads(task))
        Queue(name).put(pickle.dumps((key, get_worker().address)))

    monkeypatch.setattr("harness.execution.cluster.perform", perform)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False, "protocol": "tcp"}
    with LocalCluster(n_workers=0, threads_per_worker=4, **local) as cluster, Client(cluster) as client:
        threading.Timer(0.6, cluster.scale, [2]).start()
        pool, long, short = Cluster(client, "results", 1, lambda: True), [], []
        pool.run([(2.5, long.append), *[(0.01, short.append)] * 6])
    assert len(short) == 6 and len(set(short)) == 1 and long[0] not in short
    assert capsys.readouterr().err.count("has no worker") == 1


def test_bad_ways_to_run_are_refused(project, monkeypatch):
    monkeypatch.setattr("harness.execution.cluster.CONNECT_SECONDS", 0.3)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        closed = cluster.scheduler_address
    assert "no Dask scheduler answers" in project.refusal(scheduler=closed)
    assert "Give one of them" in project.refusal(scheduler=closed, workers=2)
    assert "give 1 to" in project.refusal(workers=0)
    assert not project.out.exists()


def test_a_lack_of_memory_halves_the_batch_and_moves_no_score(project, reference, monkeypatch):
    forward, most = Network.forward, [2]

    def small_device(self, encoded):
        if len(encoded) > most[0]:
            raise torch.OutOfMemoryError
        return forward(self, encoded)

    def on_small_device(*arguments, work=WorkerContext.within_memory):
        """A network's trial, which comes before, runs on the CPU."""
        with mock.patch.object(Network, "forward", small_device):
            work(*arguments)

    monkeypatch.setattr(WorkerContext, "within_memory", on_small_device)
    given = {"models.cnn": {"init": False, "weights": reference.folder / "models/cnn.safetensors"}}
    assert_same_scores(project.run(given, batch_size=16).scores, reference.scores)
    most[0] = 0
    assert "on a single image" in project.refusal(given | {"metrics.road": {}})


def test_when_all_workers_are_gone_the_run_stops_and_keeps_what_they_sent(finished):
    source = """
        import psutil
        from distributed import get_worker
        from harness import register_metric

        @register_metric("last", family="Mine", better="higher")
        def last(case):
            if case.explainer == "edges" and get_worker().nanny:  # It raises outside a worker.
                psutil.Process().parent().kill()  # The nanny would start another.
                psutil.Process().kill()
            return 1
    """
    settings = {"plugins": [finished.write("last.py", source)], "metrics": ["last"]}
    assert "All workers have stopped" in finished.refusal(settings, workers=2)
    (step,) = harness.plan(finished.suite, set=settings, out=finished.out).steps
    assert step.work in ("Score cnn: 10 scores", "Score cnn: 14 scores")  # Of 18: four before each death.
