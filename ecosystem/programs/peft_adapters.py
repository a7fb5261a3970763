"""Trains, saves, combines and merges PEFT's adapters."""

import peft
import torch
import transformers as hf
from cases import run
from language import make_model, make_tokenizer, texts, train, training_options

tokenizer = make_tokenizer(padding_side="left")
batch = tokenizer(texts(4), padding=True, return_tensors="pt").to("cuda")
make_model().save_pretrained("base")


def load_base(**options):
    return hf.AutoModelForCausalLM.from_pretrained("base", device_map="cuda", **options)


def adapt(base, config):
    model = peft.get_peft_model(base, config)
    trainer = hf.Trainer(
        model,
        hf.TrainingArguments(**training_options("adapter", bf16=True)),
        data_collator=hf.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=[tokenizer(text) for text in texts(16)],
    )
    train(trainer)
    trained, total = model.get_nb_trainable_parameters()
    assert 0 < trained < total / 4
    return model.eval()


def generate(model, **options):
    made = model.generate(**batch, min_new_tokens=4, max_new_tokens=4, **options)
    assert made.is_cuda
    assert made.shape == (4, batch.input_ids.shape[1] + 4)


def merge(model):
    merged = model.merge_and_unload(safe_merge=True)
    assert merged.state_dict().keys() == load_base().state_dict().keys()
    generate(merged)
    return merged


def lora(**options):
    return peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **options)


def lora_saved_and_merged():
    adapt(load_base(dtype=torch.bfloat16), lora(lora_dropout=0.05)).save_pretrained("lora")
    merge(peft.PeftModel.from_pretrained(load_base(), "lora")).save_pretrained("merged")
    generate(hf.AutoModelForCausalLM.from_pretrained("merged", device_map="cuda"))


def lora_variants():
    for options in ({"use_dora": True}, {"init_lora_weights": "pissa_niter_2"}):
        merge(adapt(load_base(), lora(**options)))


def qlora():
    bits = hf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    base = peft.prepare_model_for_kbit_training(load_base(quantization_config=bits))
    generate(adapt(base, lora()).merge_and_unload())


def several_adapters():
    model = adapt(load_base(), lora())
    model.add_adapter("other", lora(init_lora_weights=False))
    generate(model.eval(), adapter_names=["default", "other", "__base__", "other"])
    for kind in ("cat", "svd", "ties", "dare_linear"):
        model.add_weighted_adapter(["default", "other"], [0.7, 0.3], kind, kind, density=0.5)
        model.set_adapter(kind)
        generate(model)
    with model.disable_adapter():
        generate(model)


def other_methods():
    merge(adapt(load_base(), peft.IA3Config(task_type="CAUSAL_LM")))
    for method in (peft.PromptTuningConfig, peft.PrefixTuningConfig):
        generate(adapt(load_base(), method(task_type="CAUSAL_LM", num_virtual_tokens=8)))


run(lora_saved_and_merged, lora_variants, qlora, several_adapters, other_methods)
