"""Whole models for `gpufake validate --against torch-host`: `whole_models.py NAME` runs one."""

import sys

import torch
from torch import nn

DECODER = {
    "vocab_size": 32000,
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 2,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}


def train(model, loss_of, dtype=None, optimizer=torch.optim.AdamW):
    optimizer = optimizer(model.parameters(), lr=1e-4)
    for _ in range(2):
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = loss_of(model)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    print(loss.item())


def hugging_face(name, dtype=torch.float32, head="ForCausalLM", **settings):
    import transformers

    config = getattr(transformers, f"{name}Config")(**settings)
    with torch.device("cuda"):
        return getattr(transformers, name + head)(config).to(dtype)


def on_tokens(batch, length):
    tokens = torch.randint(1000, (batch, length)).cuda()
    return lambda model: model(input_ids=tokens, labels=tokens).loss


def on_images(batch, side, memory_format=torch.contiguous_format):
    images = torch.randn(batch, 3, side, side, device="cuda").to(memory_format=memory_format)
    labels = torch.randint(10, (batch,), device="cuda")
    return lambda model: nn.functional.cross_entropy(model(images), labels)


def llama_float32():
    train(hugging_face("Llama", **DECODER), on_tokens(2, 2048))


def llama_generate():
    model = hugging_face("Llama", torch.bfloat16, **DECODER).eval()
    tokens = torch.randint(3, 1000, (4, 512)).cuda()
    model.generate(tokens, max_new_tokens=3, do_sample=True, top_k=50, top_p=0.9, pad_token_id=0)


def qwen_checkpointed():
    model = hugging_face("Qwen2", torch.bfloat16, **DECODER)
    model.gradient_checkpointing_enable()
    train(model, on_tokens(4, 1024))


def mixtral():
    train(hugging_face("Mixtral", torch.bfloat16, **DECODER), on_tokens(2, 1024))


def gpt2_autocast():
    train(hugging_face("GPT2", head="LMHeadModel", n_layer=2), on_tokens(4, 1024), torch.float16)


def bert():
    train(hugging_face("Bert", head="ForMaskedLM", num_hidden_layers=2), on_tokens(8, 512))


def t5():
    train(
        hugging_face("T5", head="ForConditionalGeneration", num_layers=2, decoder_start_token_id=0),
        on_tokens(8, 256),
    )


def resnet_channels_last():
    from torchvision.models import resnet50

    model = resnet50().to("cuda", memory_format=torch.channels_last)
    train(model, on_images(32, 224, torch.channels_last), torch.float16, torch.optim.SGD)


def efficientnet():
    from torchvision.models import efficientnet_b0

    train(efficientnet_b0().cuda(), on_images(32, 224))


def vision_transformer():
    from torchvision.models import VisionTransformer

    train(VisionTransformer(224, 16, 2, 12, 768, 3072).cuda(), on_images(32, 224), torch.bfloat16)


def swin():
    from torchvision.models import swin_t

    train(swin_t().cuda(), on_images(16, 224), torch.bfloat16)


def segmentation():
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    model = deeplabv3_mobilenet_v3_large(weights_backbone=None).cuda()
    images = torch.randn(8, 3, 520, 520, device="cuda")
    labels = torch.randint(21, (8, 520, 520), device="cuda")
    train(model, lambda model: nn.functional.cross_entropy(model(images)["out"], labels))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
