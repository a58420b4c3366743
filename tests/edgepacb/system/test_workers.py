import itertools
import threading
from contextlib import closing

import pytest

from edgepacb.errors import UsageError
from edgepacb.system.workers import Workers
from tests.processes import eventually

LARGE, SMALL = 224 * 224 * 3, 28 * 28


@pytest.fixture
def workers():
    with closing(Workers(2)) as two:
        yield two


def test_work_runs_side_by_side_and_comes_back_in_order(workers):
    second_done = threading.Event()

    def work(item):
        assert second_done.wait(10) if item == 0 else not second_done.set()
        return item

    assert list(workers.map(work, range(20), LARGE)) == list(range(20))


@pytest.mark.parametrize(("threads", "samples"), [(1, LARGE), (2, SMALL)])
def test_one_thread_or_small_frames_use_no_other_thread(threads, samples):
    with closing(Workers(threads)) as workers:
        mapped = workers.map(lambda _: threading.get_ident(), range(9), samples)
        started = (result() for result in workers.start_all([threading.get_ident] * 9, samples))
        assert {*mapped, *started} == {threading.get_ident()}


def test_an_endless_source_is_read_only_a_little_ahead(workers):
    source = itertools.count()
    read = []
    results = workers.map(str, (read.append(item) or item for item in source), LARGE)
    assert next(results) == "0"
    eventually(lambda: len(read) > 4)
    assert next(results) == "1"
    assert len(read) < 10


def test_a_sources_error_comes_after_the_results_before_it(workers):
    results = workers.map(str, (1 // item for item in (1, 1, 0)), LARGE)
    assert [next(results), next(results)] == ["1", "1"]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("threads", [0, -1, 1.5])
def test_the_count_is_checked(threads):
    with pytest.raises(UsageError, match="--threads"):
        Workers(threads)
