"""Runs diffusers' pipelines with several schedulers, and trains a denoiser and a LoRA."""

import diffusers
import torch
import transformers
from cases import run
from diffusers.training_utils import EMAModel, compute_snr
from language import SIZES, TOKENS, make_tokenizer
from peft import LoraConfig
from PIL import Image

SIDE, STEPS, WIDTH = 128, 4, SIZES["hidden_size"]
PROMPT = "w1 w2 w3"


def make_autoencoder(**options):
    return diffusers.AutoencoderKL(
        block_out_channels=(32, 32, 64),
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        **options,
    )


def make_text_encoder():
    return transformers.CLIPTextModel(transformers.CLIPTextConfig(**SIZES, **TOKENS))


def stable_diffusion():
    unet = diffusers.UNet2DConditionModel(
        sample_size=SIDE // 4,
        block_out_channels=(64, 128),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=WIDTH,
    )
    return diffusers.StableDiffusionPipeline(
        vae=make_autoencoder(),
        text_encoder=make_text_encoder(),
        tokenizer=make_tokenizer(model_max_length=77),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def draw(pipeline, **options):
    steps = []

    def count(pipeline, step, timestep, tensors):
        assert tensors["latents"].is_cuda
        steps.append(step)
        return tensors

    pipeline.set_progress_bar_config(disable=True)
    options |= {"generator": torch.Generator("cuda").manual_seed(0), "callback_on_step_end": count}
    (image,) = pipeline(PROMPT, num_inference_steps=STEPS, **options).images
    assert image.size == (SIDE, SIDE)
    assert steps == list(range(pipeline.num_timesteps))


def schedulers():
    pipeline = stable_diffusion().to("cuda", torch.float16)
    config = pipeline.scheduler.config
    for kind, options in [
        (diffusers.DDIMScheduler, {}),
        (diffusers.DDPMScheduler, {"thresholding": True}),
        (diffusers.PNDMScheduler, {"skip_prk_steps": True}),
        (diffusers.EulerDiscreteScheduler, {}),
        (diffusers.EulerAncestralDiscreteScheduler, {}),
        (diffusers.HeunDiscreteScheduler, {}),
        (diffusers.LMSDiscreteScheduler, {}),
        (diffusers.DPMSolverMultistepScheduler, {"use_karras_sigmas": True}),
        (diffusers.UniPCMultistepScheduler, {"solver_order": 3}),
        (diffusers.LCMScheduler, {}),
    ]:
        pipeline.scheduler = kind.from_config(config, **options)
        draw(pipeline)


def editing():
    pipeline = stable_diffusion().to("cuda")
    image, mask = Image.new("RGB", (SIDE, SIDE), "red"), Image.new("L", (SIDE, SIDE), 255)
    draw(diffusers.StableDiffusionImg2ImgPipeline.from_pipe(pipeline), image=image, strength=0.5)
    draw(diffusers.StableDiffusionInpaintPipeline.from_pipe(pipeline), image=image, mask_image=mask)


def offloading():
    stable_diffusion().save_pretrained("pipeline")
    pipeline = diffusers.DiffusionPipeline.from_pretrained("pipeline", dtype=torch.float16)
    pipeline.enable_model_cpu_offload()
    draw(pipeline)
    assert pipeline.unet.device.type == "cpu"
    pipeline.enable_sequential_cpu_offload()
    draw(pipeline)


def flux():
    sizes = {"d_model": WIDTH, "d_ff": 512, "num_layers": 2, "num_heads": 4}
    transformer = diffusers.FluxTransformer2DModel(
        num_layers=2,
        num_single_layers=2,
        num_attention_heads=2,
        joint_attention_dim=WIDTH,
        pooled_projection_dim=WIDTH,
        guidance_embeds=True,
    )
    pipeline = diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=make_autoencoder(latent_channels=16, shift_factor=0.1),
        text_encoder=make_text_encoder(),
        tokenizer=make_tokenizer(model_max_length=77),
        text_encoder_2=transformers.T5EncoderModel(transformers.T5Config(**sizes, **TOKENS)),
        tokenizer_2=make_tokenizer(),
        transformer=transformer,
    )
    draw(pipeline.to("cuda", torch.bfloat16), height=SIDE, width=SIDE)


def train(pipeline, after_step=lambda: None):
    unet, noising = pipeline.unet, diffusers.DDPMScheduler()
    unet.enable_gradient_checkpointing()
    trained = [each for each in unet.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    for _ in range(2):
        with torch.no_grad():
            images = torch.rand(2, 3, SIDE, SIDE).cuda()
            latents = pipeline.vae.encode(images).latent_dist.sample()
            text, _ = pipeline.encode_prompt([PROMPT] * 2, "cuda", 1, False)
        noise, times = torch.randn_like(latents), torch.randint(1000, (2,), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            guess = unet(noising.add_noise(latents, noise, times), times, text).sample
        ratio = compute_snr(noising, times)
        errors = (guess.float() - noise).square().mean((1, 2, 3))
        optimizer.zero_grad()
        (errors * ratio.clamp(max=5) / ratio).mean().backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        after_step()
    assert all(optimizer.state[each]["step"] == 2 for each in trained)


def training_with_ema():
    pipeline = stable_diffusion().to("cuda")
    average = EMAModel(pipeline.unet.parameters(), foreach=True)
    train(pipeline, lambda: average.step(pipeline.unet.parameters()))
    average.copy_to(pipeline.unet.parameters())
    draw(pipeline)


def training_a_lora():
    pipeline = stable_diffusion().to("cuda")
    pipeline.unet.requires_grad_(False)
    pipeline.unet.add_adapter(LoraConfig(target_modules=["to_q", "to_k", "to_v"]))
    train(pipeline)
    pipeline.fuse_lora(safe_fusing=True)
    draw(pipeline)


run(schedulers, editing, offloading, flux, training_with_ema, training_a_lora)
