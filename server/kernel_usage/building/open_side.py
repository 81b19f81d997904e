"""Opens a side: starts a worker, and gives it the side's sources."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from kernel_usage.building.baselines import baseline_of, top_there
from kernel_usage.building.revisions import checkout_state, without_ignored
from kernel_usage.building.setup import Setup
from kernel_usage.machines.cluster.address import ClusterAddress
from kernel_usage.machines.place import probed_arch
from kernel_usage.machines.worker_client import Worker
from kernel_usage.model.compiling import ListedCommand
from kernel_usage.model.protocol import (
    CanLayOver,
    CopyWithEdits,
    ListDifferences,
    Mirror,
    Note,
    Reach,
    WorkOrder,
)
from kernel_usage.model.spec import GENERATED, Edits, Side
from kernel_usage.parse.logs.build_output import CODE_SUFFIXES
from kernel_usage.runs.jobs import Job


@dataclass(frozen=True)
class OpenSide:
    """Requests about the side go to `worker`, each with `order`."""

    worker: Worker
    setup: Setup
    order: WorkOrder
    plain: WorkOrder  # the same without its edits, and so never in a copy

    def with_side(self, side: Side) -> Self:
        """Other edits and flags on the same sources.

        An edit that CMake or a generator must see is made in a copy of the checkout. There is only
        one such copy, so an `OpenSide` that is in it is good only until the next call of this.
        """
        plain = replace(self.plain, units=self.order.units, reach=self.order.reach)
        opened = replace(self, order=replace(plain, side=side))
        return opened if self.can_lay_over(side.edits) else opened._in_a_copy()

    def with_units(self, names: Iterable[str | None]) -> Self:
        """The same side, for just these units."""
        return replace(self, order=replace(self.order, units=sorted(set(filter(None, names)))))

    def of_target(self, target: str) -> Self:
        """All the units of another target of the same project, or of every one for "". No edits."""
        spec = replace(self.plain.spec, target=target, only=None, sample=None, shard=None)
        order = replace(self.plain, spec=spec, units=None, shard=None, reach=None)
        return replace(self, order=order, plain=order)

    def can_lay_over(self, edits: Edits) -> bool:
        """Whether only the compiler reads the edited files, so that they need no copy."""
        if not edits or None in edits.values() or not all(n.endswith(CODE_SUFFIXES) for n in edits):
            return not edits
        plain = replace(self.plain, units=self.order.units, reach=self.order.reach)
        return self.worker.call(CanLayOver(plain, [*edits]))

    def in_a_copy(self, side: Side) -> Self:
        """As `with_side`, but in a copy of the checkout even if the edits need none."""
        return replace(self, order=replace(self.plain, side=side))._in_a_copy()

    def read(self, name: str) -> bytes:
        """A file as the compiler sees it. A relative path starts at the project's root."""
        if name in self.order.side.edits:
            return os.fsencode(self.order.side.edits[name] or "")
        data = io.BytesIO()
        self.worker.copy_file(os.path.join(self.order.root, name), data)
        return data.getvalue()

    def differing_files(self) -> tuple[list[str], bool]:
        """For a revision: the files that the user has changed, and whether anything differs."""
        assert self.order.mirror is not None
        found = self.worker.call(ListDifferences(self.order.mirror, self.setup.place.root))
        files = without_ignored(self.setup.checkout.root, found.files)
        return files, bool(found.files) or found.has_others

    def _in_a_copy(self) -> Self:
        """Only the edits of generated files are left to be laid over it."""
        order, edits, checkout = self.order, self.order.side.edits, self.setup.checkout.root
        top = order.mirror.baseline if order.mirror else top_there(checkout, order.root)
        prefix = os.path.relpath(order.root, top)
        generated = {name: text for name, text in edits.items() if name.startswith(GENERATED)}
        own = {os.path.normpath(f"{prefix}/{n}"): edits[n] for n in edits.keys() - generated.keys()}
        copy = self.worker.call(CopyWithEdits(top, own))
        mirror = Mirror(order.mirror.working_tree if order.mirror else top, copy)
        root, side = os.path.normpath(f"{copy}/{prefix}"), replace(order.side, edits=generated)
        return replace(self, order=replace(order, root=root, mirror=mirror, side=side))


@contextlib.contextmanager
def open_side(
    job: Job,
    setup: Setup,
    side: Side,
    *,
    reach: Reach | None = None,
    units: Sequence[str] | None = None,
    is_recorded: bool = True,
) -> Iterator[OpenSide]:
    """A side that is not recorded leaves no trace in the job's run, and compiles on no cluster."""
    spec = setup.spec if is_recorded else replace(setup.spec, cluster=None)
    with job.worker(setup.place.machine, is_recorded) as worker, contextlib.ExitStack() as stack:
        if is_recorded:
            _note_origin(job, setup, side)  # while the worker starts
        if side.arch is None:
            found = probed_arch(worker)
            side = replace(side, arch=found.arch)
            if found.warning and is_recorded:
                job.on_event(Note(found.warning))
        job.run.arch = side.arch if is_recorded else job.run.arch
        commands = [_in_place(command, setup) for command in setup.checkout.commands]
        order = WorkOrder(spec, side, setup.checkout.kind, setup.place.root, None, commands)
        order = replace(order, lists_outputs=setup.checkout.is_ninja)
        order = replace(order, shard=setup.shard, reach=reach, units=units)
        if side.revision:
            root, mirror = baseline_of(worker, setup.checkout.root, order.root, side.revision)
            order = replace(order, root=root, mirror=mirror)
        plain = replace(order, side=replace(side, edits={}, cuts={}))
        opened = OpenSide(worker, setup, plain, plain).with_side(side)
        if setup.cluster and is_recorded:
            stack.enter_context(_on_cluster(job, setup.cluster, worker))
        yield opened


def _note_origin(job: Job, setup: Setup, side: Side) -> None:
    run, place = job.run, setup.place
    run.place, run.container = place.description, place.machine.container
    state = (side.revision, False) if side.revision else checkout_state(setup.checkout.root)
    run.revision, run.dirty = state[0], bool(side.edits) or state[1]
    if place.warning:
        job.on_event(Note(place.warning))


@contextlib.contextmanager
def _on_cluster(job: Job, address: ClusterAddress, worker: Worker) -> Iterator[None]:
    from kernel_usage.machines.cluster import relay  # Dask is optional, and slow to load

    job.run.place = f"{job.run.place}, with the cluster at {address.url}"
    with (
        relay.relayed(address, worker, job.on_event, lambda: job.is_cancelled) as listener,
        job.listening(listener),
    ):
        yield


def _in_place(command: ListedCommand, setup: Setup) -> ListedCommand:
    if setup.place.root == str(setup.checkout.root):
        return command
    source, folder, *words = map(setup.in_place, [command.source, command.folder, *command.words])
    return ListedCommand(source, folder, words, command.outputs)
