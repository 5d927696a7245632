"""Stands in for a GPU and for a replica's other ranks, so that an engine builds its model's layers without memory."""

import contextlib
import functools
import gc
import importlib.machinery
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
import torch.fx.experimental._config
from torch.testing._internal.distributed.fake_pg import FakeStore

LAYERS = 4
"""Enough for every built-in model to have a dense and an expert layer, a recurrent and an attention layer."""
# These modules remember what they found out about the GPU.
_PROBES = ("functools", "sglang.srt.utils", "vllm.platforms", "vllm.utils", "vllm.v1.attention")
card = SimpleNamespace(name="NVIDIA B200", major=10, minor=0, total_memory=179 * 2**30, multi_processor_count=132)


class _Kernels(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, stand_in := mock.MagicMock(name=name, __name__=name))
        return stand_in


class _Finder:
    def __init__(self, names):
        self.names = tuple(f"{name}." for name in names)

    def find_spec(self, name, *_):
        if f"{name}.".startswith(self.names):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Kernels(spec.name)

    def exec_module(self, module):
        pass


def without_kernels(*packages):
    """These import, and all that they hold does nothing."""
    sys.meta_path.insert(0, _Finder(packages))


def pretend():
    # PyPI's torchvision is built for CUDA, and beside a CPU PyTorch it imports only if these two are declared.
    for operator in () if torch.version.cuda else ("nms", "qnms"):
        torch.library.define(f"torchvision::{operator}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    # xgrammar's bindings must not find the stand-in for the cuda package.
    import torchvision  # noqa: F401
    import xgrammar  # noqa: F401

    torch.library.register_fake = mock.MagicMock()
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
    torch.cuda.get_device_capability = lambda *_, **__: (card.major, card.minor)
    torch.cuda.get_device_properties = lambda *_, **__: card
    torch.cuda.get_device_name = lambda *_, **__: card.name
    torch.cuda.mem_get_info = lambda *_, **__: (card.total_memory, card.total_memory)
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    for name in ("Stream", "Event"):
        setattr(torch.cuda, name, type(name, (), {"__init__": lambda *_, **__: None}))
    torch.cuda.current_stream = torch.cuda.set_stream = torch.accelerator.empty_cache = mock.MagicMock()


def insert(name, capability, memory):
    if (name := f"NVIDIA {name.upper()}") == card.name:
        return
    for one in gc.get_objects():
        if type(one) is functools._lru_cache_wrapper and str(one.__module__).startswith(_PROBES):
            one.cache_clear()
    vars(card).update(name=name, major=capability[0], minor=capability[1], total_memory=memory)


class _NoMemory(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if kwargs.get("device") is not None and "cpu" not in str(kwargs["device"]):
            kwargs["device"] = "meta"
        if function is torch.Tensor.item and args[0].is_meta:
            return 0
        if function is torch.Tensor.cuda:
            return args[0].to("meta")
        if function is torch.Tensor.to:
            args = ["meta" if type(one) in (str, int, torch.device) else one for one in args]
        return function(*args, **kwargs)


@contextlib.contextmanager
def first_rank(ranks, parallel_state, dtype):
    """Rank 0 of `ranks`. The engine forms its own groups, whose members only never talk."""

    def group(self, group_ranks, local_rank, *_, group_name=None, **__):
        own = next(one for one in group_ranks if 0 in one)
        vars(self).update(rank=0, local_rank=0, rank_in_group=0, ranks=own, world_size=len(own))
        vars(self).update(unique_name=group_name, device=torch.device("meta"), device_communicator=mock.MagicMock())
        self.cpu_group = self.device_group = torch.distributed.new_group(own)
        self.pynccl_comm = self.ca_comm = None

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
    try:
        with (
            mock.patch.dict(vars(parallel_state)),
            mock.patch.object(parallel_state.GroupCoordinator, "__init__", group),
        ):
            parallel_state._WORLD = parallel_state.GroupCoordinator([list(range(ranks))], 0, group_name="world")
            yield lambda: _building(dtype)
    finally:
        torch.distributed.destroy_process_group()


@contextlib.contextmanager
def _building(dtype):
    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"), _NoMemory():
            yield
    finally:
        torch.set_default_dtype(torch.float32)
