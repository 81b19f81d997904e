"""The order in which units go out to a cluster."""

from types import SimpleNamespace

from kernel_usage.worker.remote.parcels import Parcels
from kernel_usage.worker.task import Task


def task(name, urgency=0):
    return Task(SimpleNamespace(unit=SimpleNamespace(name=name)), urgency=urgency)


def test_the_units_that_an_edit_has_most_likely_changed_go_first():
    group = [task("d", urgency=1), task("c"), task("b", urgency=1), task("a")]
    parcels = Parcels([group], [task("single"), task("edited", urgency=2)])
    order = []
    while parcels:
        order.append([one.name for one in parcels.take(slots=1)])
    assert order == [["edited"], ["b", "d"], ["single"], ["a"], ["c"]]
