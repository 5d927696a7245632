"""Runs in vLLM's environment, on the engine tests' pretend GPU. It builds whole models on the meta device."""

# ruff: noqa: E402
import inspect
import json
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path[0] = str(Path(__file__).parents[2] / "tests/engines/drivers")

import vllm_driver  # isort: skip
import gpu
import serving
import torch
import transformers
from transformers.models.auto import modeling_auto
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.transformers_utils.config import _CONFIG_REGISTRY
from vllm.triton_utils import triton
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.worker import workspace

# Tokenizers, audio decoders and kernels, which some models import and no constructor needs.
gpu.without_kernels("mistral_common", "numba", "torchaudio")
torch.ops._C.get_cuda_view_from_cpu_tensor = lambda table: table
triton.set_allocator = mock.Mock()
triton.next_power_of_2 = lambda size: 1 << (size - 1).bit_length()


class _NoValues(torch.overrides.TorchFunctionMode):
    """Some constructors read a tensor's values, and some put tables of many gigabytes in host memory."""

    on_host = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.Tensor.cpu, torch.Tensor.tolist) and args[0].is_meta:
            return function(torch.ones(args[0].shape, device="cpu"))
        if function is torch.empty and str(kwargs.get("device")) == "cpu":
            table = function(*args, **kwargs | {"device": "meta", "pin_memory": False})
            if table.numel() > 10**8:
                self.on_host += table.numel()
                return table
        return function(*args, **kwargs)


def config_class(model_type):
    """As vLLM chooses it. None if the class comes with the checkpoint."""
    for classes in (_CONFIG_REGISTRY, transformers.CONFIG_MAPPING):
        if model_type in classes:
            return classes[model_type]
    return None


def architectures():
    """Each generative architecture, with its kind and the model_type that transformers files it under."""
    types = {}
    for name in dir(modeling_auto):
        if name.startswith("MODEL_FOR") and name.endswith("_MAPPING_NAMES"):
            for model_type, model in getattr(modeling_auto, name).items():
                types.setdefault(model, model_type)
    kinds = dict.fromkeys(registry._TEXT_GENERATION_MODELS, "text")
    kinds |= dict.fromkeys(registry._MULTIMODAL_MODELS, "multi")
    for name, (_, model) in registry._TRANSFORMERS_SUPPORTED_MODELS.items():
        kinds[name] = "multi" if "MultiModal" in model else "text"
    return {name: [kind, types.get(name)] for name, kind in kinds.items()}


def saved(model_type):
    """The config.json that the class writes when it is given nothing."""
    return {"config": json.loads(config_class(model_type)().to_json_string()) | {"model_type": model_type}}


def omitted(model_type):
    """What the class assumes for keys that a config.json leaves out, and the class of its language model."""
    if not (cls := config_class(model_type)) or issubclass(cls, _OwnConfig):
        return {"defaults": {}, "text": None}
    defaults = {}
    for base in reversed(cls.__mro__[: cls.__mro__.index(transformers.PreTrainedConfig)]):
        defaults |= {name: one.default for name, one in inspect.signature(base.__init__).parameters.items()}
    plain = {name: value for name, value in defaults.items() if isinstance(value, int | float | str)}
    return {"defaults": plain, "text": getattr(cls.sub_configs.get("text_config"), "model_type", None)}


class _OwnConfig(transformers.PreTrainedConfig):
    """Stands in for a config class that comes with the checkpoint. Those mostly store what they are given."""

    def __init__(self, **given):
        self.max_position_embeddings = given.get("max_position_embeddings")
        if given.get("use_sliding_window") is False:  # As Qwen2's class does, from which MiMo's derives.
            given["sliding_window"] = None
        if "num_layers" in given:
            given.setdefault("num_hidden_layers", given["num_layers"])
        if "block_configs" in given:
            given["block_configs"] = json.loads(
                json.dumps(given["block_configs"]), object_hook=lambda values: transformers.PreTrainedConfig(**values)
            )
        super().__init__(**given)

    def __repr__(self):
        return self.model_type


def _kv_bytes_per_token(config):
    """Of the layers whose cache grows with the sequence."""
    total = 0
    for layer in config.compilation_config.static_forward_context.values():
        if isinstance(layer, AttentionLayerBase) and not getattr(layer, "kv_sharing_target_layer_name", None):
            spec = layer.get_kv_cache_spec(config)
            total += spec.real_page_size_bytes / spec.block_size if isinstance(spec, specs.FullAttentionSpec) else 0
    return total


def weigh(config):
    try:
        return _weigh(config)
    except Exception as error:
        cause = re.sub(r"/[\w./-]+", "PATH", " ".join(str(error).split()))
        return {"error": f"{type(error).__name__}: {cause[:160]}"}


def _weigh(config):
    """vLLM's own model, on one GPU in 16 bits: its parameters, and what its layers ask of the KV cache."""
    if (model_type := config.get("model_type")) and not config_class(model_type):
        own = type("OwnConfig", (_OwnConfig,), {"model_type": model_type, "__init__": _OwnConfig.__init__})
        transformers.AutoConfig.register(model_type, own)
    mistral = "dim" in config
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "params.json" if mistral else "config.json").write_text(json.dumps(config))
        whole = EngineArgs(
            model=folder,
            config_format="mistral" if mistral else "hf",
            dtype="bfloat16",
            skip_tokenizer_init=True,
            mm_device_do_normalize=False,  # It would need the image processor's file.
            enforce_eager=True,
            enable_prefix_caching=False,
        ).create_engine_config()
        with gpu.first_rank(1, parallel_state, torch.bfloat16) as building, set_current_vllm_config(whole):
            parallel_state._NODE_COUNT = 1
            parallel_state.initialize_model_parallel(1, 1)
            workspace.reset_workspace_manager()
            workspace.init_workspace_manager(torch.device("meta"))
            with building(), _NoValues() as values:
                model = initialize_model(whole)
            vllm_driver.platforms.current_platform.update_block_size_for_backend(whole)
            parameters = sum(one.numel() for one in model.parameters()) - values.on_host
            return {"parameters": parameters, "kv": _kv_bytes_per_token(whole)}


serving.serve(architectures, saved, omitted, weigh)
