"""The Trainer of transformers, with nothing turned on."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(
    vocab_size=4096, hidden_size=1024, intermediate_size=2048, num_hidden_layers=2, use_cache=False
)
tokens = torch.randint(4096, (1024,))
settings = TrainingArguments("out", max_steps=4, optim="adamw_torch", save_strategy="no")
data = [{"input_ids": tokens, "labels": tokens}] * 64
Trainer(LlamaForCausalLM(config), settings, train_dataset=data).train()
