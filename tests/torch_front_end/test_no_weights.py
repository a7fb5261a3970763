"""`--no-weights`. The oracle is the same load from a checkpoint that the library itself saved."""

import gc
import json
import types

import pytest
import torch
from support.command_line import gpufake as command
from support.command_line import run_source, write_script

import gpufake
from gpufake.machine.settings import NO_WEIGHTS_VARIABLE
from gpufake.torch._libraries import diffusers_pipelines

transformers = pytest.importorskip("transformers")
filter_repo_objects = pytest.importorskip("huggingface_hub.utils").filter_repo_objects
load_model = transformers.AutoModelForCausalLM.from_pretrained

SIZES = {"vocab_size": 2048, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = {**SIZES, "intermediate_size": 1280, "num_key_value_heads": 2}


@pytest.fixture(autouse=True)
def one_loading_thread(monkeypatch):
    """With several, the order of the allocations differs from run to run."""
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setenv(NO_WEIGHTS_VARIABLE, "1")


@pytest.fixture
def folder(tmp_path):
    transformers.LlamaConfig(**LLAMA, dtype="bfloat16").save_pretrained(tmp_path)
    return tmp_path


def save(folder, family="llama", **options):
    config = transformers.AutoConfig.for_model(
        family, **(SIZES if family == "gpt2" else LLAMA), **options
    )
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)


def figures(load):
    with gpufake.Machine("h100", gpus=2) as machine:
        loaded = load()
        models = getattr(loaded, "components", {"": loaded}).values()
        tensors = [
            (name, each.shape, each.dtype, each.device, each.requires_grad)
            for model in models
            if isinstance(model, torch.nn.Module)
            for name, each in (*model.named_parameters(), *model.named_buffers())
        ]
        gc.collect()
        held = torch.cuda.memory_allocated()
        peaks = [(each.peak_allocated, each.peak_reserved) for each in machine.report().devices]
    assert held
    return held, peaks, tensors


def assert_same_without_weights(folder, monkeypatch, load):
    expected = figures(load)
    for file in list(folder.rglob("*.safetensors")):
        file.unlink()
    monkeypatch.setenv(NO_WEIGHTS_VARIABLE, "1")
    assert figures(load) == expected


def quantized(bits, **options):
    pytest.importorskip("bitsandbytes")
    return transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, **options)


@pytest.mark.parametrize(
    ("family", "settings", "options"),
    [
        ("llama", {}, {"device_map": "cuda"}),
        ("llama", {"tie_word_embeddings": True}, {"device_map": "cuda", "dtype": torch.float32}),
        ("llama", {}, {"device_map": {"model": 0, "lm_head": 1}}),
        ("mixtral", {"num_local_experts": 4}, {"device_map": "cuda"}),
        ("gpt2", {}, {}),
    ],
)
def test_memory_is_that_of_the_real_checkpoint(tmp_path, monkeypatch, family, settings, options):
    save(tmp_path, family, **settings)

    def load():
        model = load_model(tmp_path, **options)
        return model if options else model.cuda()

    assert_same_without_weights(tmp_path, monkeypatch, load)


@pytest.mark.parametrize(("family", "bits"), [("llama", 4), ("llama", 8), ("gpt2", 4)])
def test_quantizing_while_loading(tmp_path, monkeypatch, family, bits):
    save(tmp_path, family)
    assert_same_without_weights(
        tmp_path,
        monkeypatch,
        lambda: load_model(tmp_path, device_map="cuda", quantization_config=quantized(bits)),
    )


@pytest.mark.parametrize(
    ("bits", "options"),
    [(8, {}), (4, {}), (4, {"bnb_4bit_use_double_quant": True, "bnb_4bit_quant_type": "nf4"})],
)
def test_a_checkpoint_that_is_already_quantized(tmp_path, monkeypatch, bits, options):
    plain, packed = tmp_path / "plain", tmp_path / "packed"
    save(plain)
    config = quantized(bits, **options)
    load_model(plain, device_map="cpu", quantization_config=config).save_pretrained(packed)
    assert_same_without_weights(packed, monkeypatch, lambda: load_model(packed, device_map="cuda"))


def test_offloading_to_the_host_and_the_disk(folder, no_weights):
    places = {"model.embed_tokens": 0, "model.layers.0": "cpu", "model.layers.1": "disk"}
    places |= {"model.norm": 0, "model.rotary_emb": 0, "lm_head": 0}
    model = load_model(folder, device_map=places, offload_folder=folder / "offload")
    assert model(torch.ones(1, 4, dtype=torch.long, device="cuda")).logits.shape == (1, 4, 2048)


def kinds(machine):
    return {each.kind for each in machine.report().findings}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("read", [lambda w: w.sum().item(), lambda w: w.tolist()])
def test_even_small_weights_are_unknown(folder, no_weights, machine, device, read):
    model = load_model(folder).to(device)
    assert "placeholder" not in kinds(machine)
    read(model.model.norm.weight)
    assert "placeholder" in kinds(machine)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_saved_model_is_marked(folder, no_weights, machine, device):
    load_model(folder).to(device).save_pretrained(folder / "out")
    assert "diverted" in kinds(machine)
    data = (folder / "out" / "model.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    marked = json.loads(header.pop("__metadata__")["gpufake_placeholders"])
    assert marked == sorted(header)


def test_a_dtype_that_is_assumed_is_told(tmp_path, no_weights, machine):
    transformers.LlamaConfig(**LLAMA).save_pretrained(tmp_path)
    load_model(tmp_path, dtype=torch.float16)
    assert "float32" not in str(machine.report())
    assert load_model(tmp_path).dtype == torch.float32
    assert "taken to be float32" in str(machine.report())


def test_a_gguf_file_is_refused(folder, no_weights):
    find_weights = transformers.modeling_utils._get_resolved_checkpoint_files
    with pytest.raises(gpufake.UnsupportedError, match="GGUF"):
        find_weights(folder, None, "model.gguf", None, None, is_remote_code=False)


def test_the_error_for_missing_weights_names_the_flag(folder):
    with pytest.raises(OSError, match=r"no file named model\.safetensors.*--no-weights"):
        load_model(folder)


@pytest.mark.parametrize("name", ["kernels-community/flash-attn2", "flash_attention_2"])
def test_attention_from_the_hub_is_replaced_with_a_warning(folder, no_weights, machine, name):
    pytest.importorskip("kernels")
    model = load_model(folder, device_map=0, attn_implementation=name)
    model(torch.ones(1, 4, dtype=torch.long, device="cuda"))
    (warning,) = [each for each in machine.report().findings if each.severity == "warning"]
    assert "would fetch kernels-community/flash-attn2" in warning.message


def test_layers_from_the_hub_are_not_fetched(folder, no_weights, machine):
    kernels = pytest.importorskip("kernels")
    layer = kernels.LayerRepository("nobody/norms", layer_name="RMSNorm", version=1)
    model = load_model(folder, device_map="cuda")
    with kernels.use_kernel_mapping({"RMSNorm": {"cuda": layer}}, inherit_mapping=False):
        transformers.integrations.hub_kernels.kernelize(model)
    assert "would fetch nobody/norms" in str(machine.report())


def test_a_kernel_that_nothing_replaces_is_unsupported():
    pytest.importorskip("kernels")
    with pytest.raises(gpufake.UnsupportedError, match="finegrained-fp8"):
        transformers.integrations.hub_kernels.lazy_load_kernel("finegrained-fp8")


def test_an_adapter_is_read_and_its_base_is_not(folder, no_weights):
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(load_model(folder), peft.LoraConfig(target_modules=["q_proj"]))
    adapted.save_pretrained(folder / "adapter")
    saved = adapted.base_model.model.model.layers[0].self_attn.q_proj.lora_A.default.weight
    loaded = load_model(folder / "adapter").model.layers[0].self_attn.q_proj.lora_A.default.weight
    assert torch.allclose(loaded.float(), saved, atol=1e-3)


def test_a_pipeline_of_diffusers(tmp_path, monkeypatch):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"block_out_channels": (32,), "layers_per_block": 1}
    unet = diffusers.UNet2DModel(
        8, down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), **blocks
    )
    pipeline = diffusers.LDMPipeline(diffusers.VQModel(**blocks), unet, diffusers.DDIMScheduler())
    pipeline.save_pretrained(tmp_path, variant="fp16")
    options = {"variant": "fp16", "torch_dtype": torch.float16}
    load = diffusers.DiffusionPipeline.from_pretrained
    assert_same_without_weights(tmp_path, monkeypatch, lambda: load(tmp_path, **options).to("cuda"))
    monkeypatch.delenv(NO_WEIGHTS_VARIABLE)
    for arguments in ({}, options):
        with pytest.raises((OSError, ValueError), match="--no-weights"):
            load(tmp_path, **arguments)


def test_a_pipeline_asks_the_hub_for_no_weights(no_weights):
    hub = types.SimpleNamespace(
        snapshot_download=lambda name, ignore_patterns, **_: ignore_patterns,
        _identify_model_variants=lambda: None,
        DiffusionPipeline=types.SimpleNamespace(from_pretrained=lambda: None),
    )
    diffusers_pipelines.take_over(hub)
    ignored = hub.snapshot_download("some/pipeline", ignore_patterns=["*.onnx"], proxies=None)
    files = ["unet/config.json", "unet/model.fp16.safetensors", "vae/model.bin", "vae/model.onnx"]
    assert list(filter_repo_objects(files, ignore_patterns=ignored)) == ["unet/config.json"]


def test_the_kernels_package_is_not_needed(folder, no_weights, machine, monkeypatch):
    for module in (transformers.utils, transformers.modeling_utils):
        monkeypatch.setattr(module, "is_kernels_available", lambda: False)
    assert load_model(folder, device_map="cuda").device.type == "cuda"
    assert "`kernels` package is missing" in str(machine.report())


@pytest.mark.parametrize("flags", [(), ("--no-weights",)])
def test_the_flag_reaches_a_child(tmp_path, flags):
    write_script(tmp_path, f"import os; print({NO_WEIGHTS_VARIABLE!r} in os.environ)", "child.py")
    source = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], check=True)"
    assert run_source(tmp_path, source, *flags).out == f"{bool(flags)}\n"


def test_fit_passes_the_flag_on_and_real_values_refuse_it(tmp_path):
    write_script(tmp_path, "")
    flags = "--no-weights", "--values", "real", "--vary", "n=1..2", "--jobs", "1"
    done = command(tmp_path, "fit", *flags, "program.py", "{n}")
    assert done.returncode == 2
    assert "--values real needs the true weights" in done.stderr
