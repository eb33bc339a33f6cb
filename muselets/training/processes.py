"""The processes of a distributed fit.

Lightning's launchers run the user's script again, or fork it. Here the calling process joins the group itself
and starts bare helpers, which get their job through a pipe and end with the fit. So a script needs no
`__main__` guard, reads its corpus once, and can fit many models. Each node runs the script once.
"""

import itertools
import os
import pickle
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from torch import distributed

from muselets.cores import available_cores
from muselets.errors import MuseletsError

from .devices import node_rank

_one_group_at_a_time = threading.Lock()  # torch keeps the process group in a global
_fit_numbers = itertools.count()


@dataclass(frozen=True)
class Group:
    devices: int  # processes on each node
    nodes: int
    backend: str
    meeting_place: str | tuple[str, int]  # a file, or the first node's address and port
    fit_number: int

    @contextmanager
    def joined(self, rank: int) -> Iterator[None]:
        size, place = self.devices * self.nodes, self.meeting_place
        store = (
            distributed.FileStore(place, size) if isinstance(place, str) else _tcp_store(*place, rank == 0)
        )
        store = distributed.PrefixStore(str(self.fit_number), store)
        hook = sys.excepthook  # torch swaps it for one that prefixes every traceback with the rank
        distributed.init_process_group(self.backend, store=store, rank=rank, world_size=size)
        try:
            yield
        finally:
            distributed.destroy_process_group()
            sys.excepthook = hook


def run_together(job_of: Callable[[int], Callable[[], None]], devices: int, nodes: int, on_gpu: bool) -> None:
    """Run `job_of(rank)()` for this node's ranks: the first here, the others pickled to helpers."""
    if on_gpu and devices > torch.cuda.device_count():
        raise MuseletsError(f"devices={devices}, but this machine has {torch.cuda.device_count()} GPUs")
    first = node_rank() * devices if nodes > 1 else 0
    with _one_group_at_a_time, ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muselets-")))
        place = _first_node(nodes) if nodes > 1 else str(folder / "store")
        group = Group(
            devices, nodes, "nccl" if on_gpu else "gloo", place, next(_fit_numbers) if nodes > 1 else 0
        )
        stack.enter_context(_shared_machine(devices, nodes))
        ranks = range(first + 1, first + devices)
        helpers = [stack.enter_context(_helper(folder / f"{rank}.log")) for rank in ranks]
        try:
            for rank, helper in zip(ranks, helpers, strict=True):
                assert helper.stdin and helper.stdout
                pickle.dump((group, rank, job_of(rank)), helper.stdin, pickle.HIGHEST_PROTOCOL)
                helper.stdin.flush()
                if not helper.stdout.readline():
                    raise BrokenPipeError
            with group.joined(first):
                job_of(first)()
        except (BrokenPipeError, RuntimeError) as error:
            for rank, helper in zip(ranks, helpers, strict=True):
                _report_failure(helper, rank, folder / f"{rank}.log", error)
            raise


def serve() -> None:
    """A helper's whole life."""
    group, rank, job = pickle.load(sys.stdin.buffer)  # from the parent, through a private pipe
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with group.joined(rank):
        try:
            job()
        except Exception:
            traceback.print_exc()
            os._exit(1)  # at once, so that the parent finds the cause when it notices the silence


@contextmanager
def _helper(log: Path) -> Iterator[Popen[bytes]]:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
    with log.open("wb") as errors:
        # In a session of its own it misses the terminal's Ctrl-C, which is the parent's to handle.
        helper = Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=errors, env=environment, start_new_session=True
        )
    try:
        yield helper
    finally:
        helper.kill()
        helper.communicate()


def _report_failure(helper: Popen[bytes], rank: int, log: Path, cause: Exception) -> None:
    try:
        status = helper.wait(timeout=2)
    except TimeoutExpired:
        return
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    reason = last_line if status > 0 else "it was killed, perhaps for lack of memory"
    raise MuseletsError(f"training process {rank} stopped: {reason}") from cause


@contextmanager
def _shared_machine(devices: int, nodes: int) -> Iterator[None]:
    """Give each process its share of the cores, and keep a one-node group off the network."""
    cores = max(1, available_cores() // devices)
    changes = {"OMP_NUM_THREADS": str(cores)}
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    if nodes == 1 and loopback:
        changes["GLOO_SOCKET_IFNAME"] = loopback[0]
    before, threads = (
        {name: os.environ[name] for name in changes if name in os.environ},
        torch.get_num_threads(),
    )
    os.environ.update(changes)
    torch.set_num_threads(cores)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        for name in changes:
            del os.environ[name]
        os.environ.update(before)


def _first_node(nodes: int) -> tuple[str, int]:
    if node_rank() >= nodes:
        raise MuseletsError(f"this is node {node_rank()}, counting from 0, but num_nodes={nodes}")
    if "MASTER_ADDR" in os.environ:
        address = os.environ["MASTER_ADDR"]
    elif "SLURM_NODELIST" in os.environ:
        address = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_NODELIST"])
    else:
        raise MuseletsError(f"num_nodes={nodes} needs Slurm, or MASTER_ADDR and NODE_RANK set on each node")
    return address, int(os.environ.get("MASTER_PORT", 15000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 10000))


@cache  # it outlives a fit, so that a node that is early for the next one never finds the port closing
def _tcp_store(address: str, port: int, is_host: bool) -> distributed.Store:
    return distributed.TCPStore(address, port, is_master=is_host, timeout=distributed.default_pg_timeout)
