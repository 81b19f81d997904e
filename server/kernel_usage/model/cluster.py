"""The messages by which compiles go out to a cluster.

Three processes take part. The worker, beside the checkout, plans and schedules. The caller has the
Dask client, and relays. On each Dask worker, a process like our own worker does the compiling; it
is called a node here, to keep the two kinds of worker apart.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional, Sequence

from kernel_usage.model.compiling import CompileRequest, CompileResult
from kernel_usage.model.protocol import Event, Request

# From the caller to the worker.


@dataclass
class Notice:
    """News from the cluster. It is sent while a request is at work, and gets no reply."""

    news: ClusterSize | ParcelBack | ClusterLost


@dataclass
class ClusterSize:
    """How many parcels the nodes that can be used take at once."""

    slots: int


@dataclass
class ParcelBack:
    """What a node replied to a parcel. Nothing in `reply` has been checked."""

    number: int
    node: str
    reply: bytes | None  # None if the node was lost


@dataclass
class ClusterLost:
    """Dask's scheduler no longer answers."""

    cause: str


# From the worker to the caller.


@dataclass
class RoundStarted(Event):
    """Parcels will follow, for which every node needs these files and must pass this check."""

    manifest: dict[str, str]  # the digest of each file, by its portable path
    contents: bytes  # those files, one for each digest, as a compressed tar archive
    check: bytes  # an encoded `CheckNode`
    bytes_for_a_slot: int


@dataclass
class ParcelReady(Event):
    """For any node with a free slot, or with `needs_whole_node` for one that is idle."""

    number: int
    request: bytes  # an encoded `CompileParcel`
    needs_whole_node: bool


@dataclass
class SlotsWanted(Event):
    """How many the units that are left could keep busy."""

    slots: int


@dataclass
class LeaveOut(Event):
    """The node must get no more parcels."""

    node: str
    reason: str


# From the worker to a node, which has the round's files in the folder where it runs.


@dataclass
class Parcel:
    """Some compiles, with the files that only they need."""

    compiler: str
    requests: Sequence[CompileRequest]
    own_files: dict[str, bytes]  # by portable path
    invocations: Sequence[str]  # what our compiler makes of each request's command


@dataclass
class CheckNode(Request[Optional[str]]):
    """Replies with how the node's compiler or system headers differ from these, if they do."""

    parcel: Parcel  # of one unit, which is not compiled
    version: str
    files: dict[str, str]  # digests of the compiler's programs and of the system's headers


@dataclass
class CompileParcel(Request["ParcelResults"]):
    """Compiles on one core, in a batch where that pays."""

    parcel: Parcel
    must_be_plain: bool
    may_be_batched: bool
    with_assembly: bool
    memory: int


@dataclass
class ParcelResults:
    """The results are without their `inputs`, which are long and mostly the same."""

    results: Sequence[CompileResult] = ()
    header_lists: Sequence[Sequence[str]] = ()
    header_list_of: Sequence[int] = ()  # for each result
    digests: dict[str, str] | None = None  # of every input, as `InputDigests` makes them
    notes: Sequence[str] = ()
    difference: str | None = None  # why nothing was compiled
